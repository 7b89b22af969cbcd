/* The memory that all of the soak's processes share, so that what they tell each other does not go
 * through the library under test. Any of them may be killed between two stores. */
#ifndef TESTS_SOAK_BOARD_H
#define TESTS_SOAK_BOARD_H

#include "support/check.h"

#include <stdatomic.h>

/* Nodes below LASTING_NODES are never killed. */
enum { NODES = 8, LASTING_NODES = 4, FIRST_PORT = 7100 };

typedef enum memory_kind { CALLERS, ALLOCATED, MEMORY_KINDS } memory_kind;

/* Each of these has to happen in a run. */
#define TALLIES(X)                                                                                 \
    X(TCP_READS, "reads over tcp")                                                                 \
    X(TCP_WRITES, "writes over tcp")                                                               \
    X(SHM_READS, "reads over shm, of the caller's memory")                                         \
    X(SHM_WRITES, "writes over shm, to the caller's memory")                                       \
    X(MAPPED_READS, "reads over shm, of allocated memory")                                         \
    X(MAPPED_WRITES, "writes over shm, to allocated memory")                                       \
    X(MEBIBYTE_TRANSFERS, "transfers of a MiB or more")                                            \
    X(NOTES_ALONE, "notifications alone")                                                          \
    X(NOTES_AFTER_DATA, "notifications after data")                                                \
    X(KILLS, "kills")                                                                              \
    X(RESTARTS, "restarts")                                                                        \
    X(STOPS, "stops")                                                                              \
    X(CUTS, "links cut")                                                                           \
    X(STALLS, "links stalled")                                                                     \
    X(SLOWDOWNS, "links slowed")                                                                   \
    X(LATE_DELIVERIES, "links cut, with bytes delivered late")                                     \
    X(UNREGISTRATIONS, "ranges unregistered")                                                      \
    X(DISCONNECTIONS, "peers disconnected")                                                        \
    X(CANCELLED, "requests cancelled under way")                                                   \
    X(TIMED_OUT, "requests ended by their time limit")                                             \
    X(REFUSED, "requests to an unregistered range")                                                \
    X(LOST, "requests to a peer that was lost")

#define TALLY_NAME(name, text) name,
typedef enum tally { TALLIES(TALLY_NAME) TALLY_COUNT } tally;

/* The writer moves a claim out of IDLE and WRITING, and the window's owner moves it back. */
typedef enum claim_state { IDLE, WRITING, SUCCEEDED, FAILED } claim_state;

/* The one write that a node may have in its window at another. */
typedef struct claim {
    _Atomic uint64_t admitted; /* the writer's incarnation, once its forerunners are shut out */
    _Atomic uint64_t aimed_at; /* the owner's incarnation */
    _Atomic uint64_t serial;
    _Atomic claim_state state;
} claim;

typedef struct listing {
    _Atomic uint64_t incarnation; /* stored last; 0 while the node is down */
    _Atomic uint64_t sources[MEMORY_KINDS];
    _Atomic uint64_t windows[NODES][MEMORY_KINDS];
    claim claims[NODES][MEMORY_KINDS];
    char relay_name[MW_NAME_SIZE];
    atomic_uint lanes_done; /* with the present phase */
    atomic_size_t heap_bytes, heap_blocks;
} listing;

typedef enum phase {
    STORM,
    CALM,  /* nothing is disturbed, and each lane stops after one more success */
    APART, /* every peer is closed */
    OVER,
} phase;

typedef struct board {
    _Atomic phase phase;
    atomic_uint storms; /* that have begun */
    _Atomic uint64_t tallies[TALLY_COUNT];
    _Atomic uint64_t bytes_moved;
    listing nodes[NODES];
} board;

extern board *shared;

/* Gives the descriptor that board_join() takes in a child. */
int board_create(void);
void board_join(int fd);

static inline void count(tally event)
{
    shared->tallies[event]++;
}

void name_of_node(unsigned node, char name[MW_NAME_SIZE]);

/* Ends this process, and with that the run. */
__attribute__((format(printf, 1, 2))) _Noreturn void give_up(const char *format, ...);

#define require_ok(call) require_status_ok(call, #call)
void require_status_ok(mw_status status, const char *call);

/* Bounds a wait by the time in which the waiter has run, so that neither a stop nor a loaded
 * machine uses it up. Start from all zero, and ask at least every 100 ms. */
typedef struct patience {
    int64_t asked_at_ms, used_ms;
} patience;

bool has_run_out(patience *waiter, int64_t allowed_ms);

enum { HANG_MS = 60000 };

#endif
