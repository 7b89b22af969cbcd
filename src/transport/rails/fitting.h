/* Making and joining endpoints, on a helper thread: a NIC's firmware takes milliseconds over it,
 * and the search for a neighbour that is not there takes seconds. */
#ifndef MW_RAILS_FITTING_H
#define MW_RAILS_FITTING_H

#include "transport/rails/rails.h"

typedef struct rails_fitting {
    rails_transport *rails;
    unsigned nic;
    mw_endpoint_config config;
    void *endpoint; /* made unless it is given; destroyed on failure, and unless `done` takes it */
    mw_card theirs; /* joined unless it is empty */
    mw_card ours;
    mw_status status;
    char cause[256];

    void *owner;
    rails_note note;
    void (*done)(struct rails_fitting *fitting);
} rails_fitting;

/* On this thread, and without `done`. */
void rails_fit(rails_fitting *fitting);

/* Copies the order. After a failure, `done` will not be called and the endpoint is the caller's. */
mw_status rails_fit_later(const rails_fitting *order);

static inline void rails_copy_card(mw_card *card, rails_reader from)
{
    card->size = (uint32_t)from.left;
    if (from.left > 0)
        memcpy(card->bytes, from.at, from.left);
}

#endif
