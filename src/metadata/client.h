/* One connection to a store, whatever its kind. One thread at a time may use it. */
#ifndef MW_METADATA_CLIENT_H
#define MW_METADATA_CLIENT_H

#include "base/settings.h"
#include "metadata/url.h"

#include <moonwire/store.h>

typedef struct mw_store_client {
    mw_store_config config; /* first, so that it leads back here */
    const mw_store_url *url;
    const mw_settings *settings;
    const mw_store_ops *ops;
    void *state; /* NULL unless it is open */
} mw_store_client;

/* The arguments must outlive the client. The calls are those of <moonwire/metadata.h>. */
mw_status mw_client_open(mw_store_client *client, const mw_store_url *url,
                         const mw_settings *settings, const mw_secret *secret);
void mw_client_close(mw_store_client *client);
mw_status mw_client_get(mw_store_client *client, const char *key, char **value, size_t *bytes);
mw_status mw_client_change(mw_store_client *client, mw_change change);
mw_status mw_client_renew(mw_store_client *client, const char *key, int64_t lifetime_ms);

#endif
