/* Copying between spans and consecutive bytes, wherever the spans' memory is. */
#ifndef MW_TRANSPORT_STAGED_H
#define MW_TRANSPORT_STAGED_H

#include <moonwire/transport.h>

typedef struct mw_stager {
    const mw_transport_host *host;
    mw_core *core;
} mw_stager;

static inline bool mw_is_staged(mw_stager stager, const mw_entry *spans, uint32_t count)
{
    return stager.host->is_on_device(stager.core, spans, count);
}

/* A span without `local` is passed over, and so are its bytes. False: a device failed. */
bool mw_gather(mw_stager stager, uint8_t *to, const mw_entry *spans, uint32_t count);
bool mw_scatter(mw_stager stager, const uint8_t *from, const mw_entry *spans, uint32_t count);

#endif
