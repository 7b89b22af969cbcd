#include "gateway.h"

#include "base/clock.h"
#include "replies.h"

mw_status gateway_open(gateway *etcd, const mw_store_config *config)
{
    mw_status status = web_open(&etcd->web, config);
    if (status == MW_OK &&
        !endpoints_parse(config->address, etcd->endpoints, &etcd->endpoint_count))
        return store_fail(config, MW_ERR_INVALID, "give at most %d endpoints, as host:port",
                          MOST_ENDPOINTS);
    if (status == MW_OK && etcd->endpoint_count == 0)
        return store_fail(config, MW_ERR_INVALID, "it has no endpoint; write etcd://host:port");
    return status;
}

void gateway_close(gateway *etcd)
{
    web_close(&etcd->web);
    json_decref(etcd->token);
}

static mw_status post(gateway *etcd, const char *call, const json_t *request, int64_t deadline,
                      json_t **reply)
{
    web_client *web = &etcd->web;
    char url[ENDPOINT_SIZE + 32];
    snprintf(url, sizeof url, "%s/v3/%s", etcd->endpoints[etcd->current], call);
    size_t bytes = request ? json_dumpb(request, NULL, 0, JSON_COMPACT) : 0;
    char *body = bytes > 0 ? malloc(bytes) : NULL;
    if (!body)
        return store_no_memory(web->config);
    json_dumpb(request, body, bytes, JSON_COMPACT);
    if (etcd->token)
        web_add_header(web, "Authorization", json_string_value(etcd->token));
    mw_status status =
        web_request(web, "POST", url, body, bytes, (deadline - mw_now()) / MW_MILLISECOND);
    free(body);
    return status == MW_OK ? etcd_read_reply(web->config, &web->reply, reply) : status;
}

static mw_status log_in(gateway *etcd, int64_t deadline)
{
    const mw_store_config *config = etcd->web.config;
    const char *user = store_credential(config, config->user, "etcd_user");
    const char *password = store_credential(config, config->password, "etcd_password");
    json_decref(etcd->token);
    etcd->token = NULL;
    if (!*user)
        return MW_OK;
    json_t *request = json_pack("{s:s, s:s}", "name", user, "password", password);
    if (!request)
        return store_fail(config, MW_ERR_INVALID, "the user and the password must be UTF-8");
    json_t *reply = NULL;
    etcd->web.reply.code = 0;
    mw_status status = post(etcd, "auth/authenticate", request, deadline, &reply);
    etcd->token = json_incref(etcd_token_in(reply));
    json_decref(reply);
    json_decref(request);
    /* So that passwords can be handed out before the cluster starts to demand them. */
    if (status == MW_ERR_METADATA && etcd->web.reply.code != 0 &&
        strstr(etcd->web.reply.body, "not enabled"))
        status = MW_OK;
    etcd->logged_in = status == MW_OK;
    etcd->web.sent = false; /* the call itself has not been */
    return status;
}

static mw_status call_current(gateway *etcd, const char *call, const json_t *request,
                              int64_t deadline, json_t **reply)
{
    /* Tokens expire, and do not outlast a restart. */
    mw_status status = etcd->logged_in ? post(etcd, call, request, deadline, reply) : MW_ERR_DENIED;
    if (status != MW_ERR_DENIED)
        return status;
    status = log_in(etcd, deadline);
    return status == MW_OK ? post(etcd, call, request, deadline, reply) : status;
}

mw_status gateway_call(gateway *etcd, const char *call, json_t *request, gateway_retry retry,
                       json_t **reply)
{
    int64_t deadline = mw_deadline_after(etcd->web.config->timeout_ms);
    mw_status status = MW_ERR_METADATA;
    for (unsigned left = etcd->endpoint_count; left > 0; left--) {
        int64_t now = mw_now();
        status = call_current(etcd, call, request, now + (deadline - now) / left, reply);
        if (status != MW_ERR_METADATA)
            break;
        etcd->current = (etcd->current + 1) % etcd->endpoint_count;
        if (retry == AT_MOST_ONCE && etcd->web.sent)
            break;
    }
    json_decref(request);
    return status;
}
