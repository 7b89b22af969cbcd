/* Calls to etcd's JSON gateway: choosing an endpoint, and logging in. */
#ifndef MW_METADATA_ETCD_GATEWAY_H
#define MW_METADATA_ETCD_GATEWAY_H

#include "endpoints.h"
#include "metadata/web.h"

#include <jansson.h>

typedef struct gateway {
    web_client web;
    char endpoints[MOST_ENDPOINTS][ENDPOINT_SIZE];
    unsigned endpoint_count, current;
    bool logged_in;
    json_t *token; /* NULL where there is no need for one */
} gateway;

mw_status gateway_open(gateway *etcd, const mw_store_config *config);
void gateway_close(gateway *etcd);

typedef enum gateway_retry { SAFE_TO_REPEAT, AT_MOST_ONCE } gateway_retry;

/* Takes the request, which is NULL if making it ran out of memory. `call` is as in "kv/range". */
mw_status gateway_call(gateway *etcd, const char *call, json_t *request, gateway_retry retry,
                       json_t **reply);

#endif
