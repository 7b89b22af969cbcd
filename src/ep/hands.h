/* Does what is done to tokens, in one of three ways:
 *
 *            the caller's arrays   our areas     arithmetic
 *   cpu      host                  host          processor
 *   staged   device                host          processor
 *   kernels  device                device        device
 *
 * Work may be put off until ep_hands_finish(), which reports any failure. Host memory that it reads
 * is free again at once. */
#ifndef MW_EP_HANDS_H
#define MW_EP_HANDS_H

#include "ep/arithmetic.h"
#include "ep/porter.h"
#include "ep/scratch.h"

typedef enum ep_space { EP_HOST, EP_AREA, EP_CALLER } ep_space;

typedef struct ep_launcher ep_launcher;

typedef struct ep_hands {
    const ep_arithmetic *arithmetic; /* NULL until they are opened */
    mw_site site;                    /* of the caller's arrays */
    ep_porter *porter;               /* with a device */
    ep_launcher *launcher;           /* with kernels */
    ep_scratch tokens;
    bool lacks_memory;
} ep_hands;

mw_status ep_hands_open(ep_hands *hands, mw_site site, bool uses_kernels);
void ep_hands_close(ep_hands *hands);
const char *ep_hands_way(const ep_hands *hands);

static inline bool ep_is_on_device(const ep_hands *hands, ep_space space)
{
    return (space == EP_CALLER && hands->porter) || (space == EP_AREA && hands->launcher);
}

void ep_hands_copy(ep_hands *hands, ep_space to_space, void *to, ep_space from_space,
                   const void *from, size_t bytes);

/* From the caller's rows to an area, as one of the pieces of `total` bytes. */
void ep_hands_pack(ep_hands *hands, void *to, const void *from, size_t bytes, size_t total);

/* Where the host can read one of the caller's arrays after the next finish, if that succeeds. */
const void *ep_hands_view(ep_hands *hands, ep_scratch *room, const void *array, size_t bytes);

/* Their tables are on the host, their rows in areas, and the rest is the caller's. */
void ep_hands_quantise(ep_hands *hands, const ep_quantising *job);
void ep_hands_expand(ep_hands *hands, const ep_expanding *job);
void ep_hands_reduce(ep_hands *hands, const ep_reducing *job);

mw_status ep_hands_finish(ep_hands *hands);

#endif
