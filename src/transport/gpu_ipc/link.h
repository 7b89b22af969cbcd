/* The initiator's side. What takes an ipc_link is called under its lock. */
#ifndef MW_GPU_IPC_LINK_H
#define MW_GPU_IPC_LINK_H

#include "transport/gpu_ipc/gpu_ipc.h"
#include "transport/gpu_ipc/mappings.h"
#include "transport/line.h"

enum { IPC_FLIGHTS = 4 }; /* for each kind of traffic */

typedef enum ipc_grant_state {
    IPC_GRANT_UNUSED,
    IPC_GRANT_OPENING,
    IPC_GRANT_MAPPED,
    IPC_GRANT_UNFIT,
} ipc_grant_state;

/* A loan, as the borrower sees it. */
typedef struct ipc_grant {
    mw_registration range; /* whose device and index are those to open it on */
    mw_list in_opening, in_leaving;
    ipc_terms terms;
    ipc_grant_state state;
    ipc_mapping *mapping; /* NULL within one process */
    uint64_t start_here;
    unsigned connection;
    int parting_fd; /* if it is the last of a connection that has been reset: that socket */
} ipc_grant;

typedef struct ipc_belt ipc_belt;

/* A slice whose copies have been queued. */
typedef struct ipc_flight {
    mw_slice *slice;
    ipc_belt *belt;
    bool has_landed, has_failed;
    bool is_abandoned; /* by a reset */
} ipc_flight;

typedef enum ipc_question { IPC_UNASKED, IPC_AWAITING_ANSWER, IPC_HAS_ANSWER } ipc_question;

typedef struct ipc_queue {
    mw_slice *next;           /* taken, but not yet started */
    _Atomic int64_t taken_at; /* MW_NEVER if there is none */
    ipc_question question;
    bool is_wanted; /* the engine may have more */
    ipc_flight flights[IPC_FLIGHTS];
    ipc_belt *belts;
} ipc_queue;

typedef enum ipc_link_state { IPC_CLOSED, IPC_GREETING, IPC_OPEN } ipc_link_state;

typedef struct ipc_link {
    ipc_transport *ipc;
    mw_route *route;
    _Atomic int64_t last_progress;

    pthread_mutex_t lock;
    ipc_link_state state;
    unsigned connection; /* counts them */
    mw_line line;
    int process_fd;
    bool is_own_process;
    mw_watch timer;
    bool timer_is_set;
    int64_t last_moved;

    ipc_queue queues[MW_TRAFFIC_KINDS];
    unsigned flight_count;

    mw_region_tree grants;
    mw_list opening, leaving;
    bool is_draining; /* flights may be using grants that are leaving, so no more start */
    bool has_helper;  /* a job is opening and closing mappings */
    bool is_destroyed;
    bool has_warned;
} ipc_link;

/* link.c */
mw_status ipc_link_create(void *transport, mw_route *route, void **created);
void ipc_link_destroy(void *handle);
void ipc_connect(void *handle);
void ipc_adopt(void *handle, uint32_t stream, int fd);
void ipc_drive(void *handle, mw_traffic traffic, const mw_waiter *waiter);
void ipc_reset(void *handle);
int64_t ipc_last_progress(void *handle);
/* Does all that can be done now, and unlocks. */
void ipc_link_work_and_leave(ipc_link *link);
/* Without the lock. */
void ipc_link_free(ipc_link *link);
void ipc_link_warn_once(ipc_link *link, const char *cause);

/* grants.c */
mw_status ipc_grants_add(ipc_link *link, mw_reader *in);
void ipc_grants_revoke(ipc_link *link, mw_reader *in);
/* Gives up all of them, and the socket (or -1) when their mappings are closed. */
void ipc_grants_leave(ipc_link *link, int fd);
void ipc_grant_open(ipc_link *link, ipc_grant *grant, const mw_stretch *local);
/* Has a helper open and close what is waiting. False if there is none to be had just now. */
bool ipc_grants_tend(ipc_link *link);
/* The link's last step, which unlocks and frees it. */
void ipc_grants_finish(ipc_link *link);

/* flights.c */
/* Whether any has landed. */
bool ipc_flights_poll(ipc_link *link);
void ipc_flights_collect(ipc_link *link);
/* Whether any has started. */
bool ipc_flights_start(ipc_link *link, mw_traffic traffic);
void ipc_flights_abandon(ipc_link *link);
void ipc_belts_free(ipc_queue *queue);

#endif
