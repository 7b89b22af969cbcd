/* The target's side of a session: a peer that has connected to us. The control thread owns it.
 *
 * A guest's record outlives its connections, so that when it comes back we can retire what is left
 * of them, recognise notifications that it sends twice, or tell it that it was disconnected. */
#ifndef MW_ENGINE_GUEST_H
#define MW_ENGINE_GUEST_H

#include "base/buckets.h"
#include "engine/channel.h"
#include "engine/plugins.h"

#include <stdatomic.h>

/* Records kept of guests that have left, and as many again of those that were disconnected. */
enum { MW_MAX_ABSENT_GUESTS = 4096 };

typedef enum mw_guest_state {
    MW_GUEST_PRESENT,
    MW_GUEST_DEPARTED,
    MW_GUEST_EXPELLED,
    MW_GUEST_STATES
} mw_guest_state;

typedef struct mw_guest mw_guest;

struct mw_visit {
    mw_guest *guest;
    void *served; /* the transport's */
    bool used;
    _Atomic uint64_t bytes_read, bytes_written, spans, spans_refused;
};

struct mw_guest {
    mw_core *core;
    mw_list by_ticket;
    mw_list by_origin;
    mw_list by_state;
    mw_guest_state state;
    char name[MW_NAME_SIZE];
    uint64_t incarnation;
    uint64_t opened_as;
    uint64_t ticket;
    uint64_t epoch;
    mw_channel *channel;
    uint64_t newest_notification; /* its sequence number */
    uint64_t delivered;           /* bit n: the request n before that one was queued here */
    uint64_t notifications, connects;
    mw_visit visits[]; /* one for each of the engine's transports */
};

typedef struct mw_guests {
    mw_buckets by_ticket;
    mw_buckets by_origin;
    mw_list by_state[MW_GUEST_STATES]; /* longest in that state first */
    unsigned counts[MW_GUEST_STATES];
    mw_guest *of_mooncake;
} mw_guests;

void mw_guests_init(mw_guests *guests);
void mw_guests_close(mw_core *core);

/* These answer a greeting and take its channel, or return the reason for refusing it. */
mw_status mw_guests_welcome(mw_core *core, mw_channel *channel, const mw_message *hello);
mw_status mw_guests_join(mw_core *core, mw_channel *channel, const mw_message *join);

/* Mooncake's nodes do not say who they are, so all count as one guest. NULL: out of memory. */
#define MW_MOONCAKE_GUEST "(Mooncake)"
mw_guest *mw_guests_of_mooncake(mw_core *core);

/* Guests that were cut off. They may be freed at any time, so the pointers only identify them. */
typedef struct mw_expulsion {
    const mw_guest **guests;
    size_t count;
    bool out_of_memory;
} mw_expulsion;

/* Cuts off the guests with this name or incarnation, and adds them to `expelled`. */
void mw_guests_expel(mw_core *core, const char *name, uint64_t incarnation, mw_expulsion *expelled);

/* Caller's thread. Waits until they have left the memory that they had mapped. */
mw_status mw_guests_await_departure(mw_core *core, const mw_expulsion *expelled, int64_t deadline);

/* For mw_transport_host; any thread. */
uint32_t mw_visit_admit(mw_visit *visit, mw_op op, const mw_entry *spans, uint32_t count,
                        int8_t *verdicts);
void mw_visit_count(mw_visit *visit, mw_op op, uint64_t bytes, uint32_t spans, uint32_t refused);

#endif
