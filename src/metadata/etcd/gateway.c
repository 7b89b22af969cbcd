#include "gateway.h"

#include "base/clock.h"

/* gRPC's codes. */
enum { PERMISSION_DENIED = 7, RESOURCE_EXHAUSTED = 8, UNAUTHENTICATED = 16 };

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

static mw_status read_error(web_client *web, const json_t *reply)
{
    /* A stream's error lies one level down. */
    const json_t *error = json_object_get(reply, "error");
    error = json_is_object(error) ? error : reply;
    const char *message = json_string_value(json_object_get(error, "message"));
    if (!message)
        return store_fail(web->config, MW_ERR_METADATA,
                          "it is not etcd 3.4 or later, with its JSON gateway on: %ld %s",
                          web->code, web_excerpt(web));
    json_int_t code = json_integer_value(json_object_get(error, "code"));
    if (code == PERMISSION_DENIED || code == UNAUTHENTICATED ||
        strstr(message, "authentication failed") || strstr(message, "user name is empty") ||
        strstr(message, "auth store is old"))
        return store_fail(web->config, MW_ERR_DENIED,
                          "%.160s; check MOONWIRE_ETCD_USER and MOONWIRE_ETCD_PASSWORD", message);
    bool too_large = code == RESOURCE_EXHAUSTED || strstr(message, "too large");
    return store_fail(web->config, too_large ? MW_ERR_LIMIT : MW_ERR_METADATA, "%.160s", message);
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
    if (status != MW_OK)
        return status;
    json_t *parsed = json_loadb(web->body, web->bytes, JSON_DISABLE_EOF_CHECK, NULL);
    if (web->code == 200 &&
        (json_object_get(parsed, "header") || json_object_get(parsed, "result"))) {
        *reply = parsed;
        return MW_OK;
    }
    status = read_error(web, parsed);
    json_decref(parsed);
    return status;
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
    etcd->web.code = 0;
    mw_status status = post(etcd, "auth/authenticate", request, deadline, &reply);
    json_t *token = json_object_get(reply, "token");
    etcd->token = json_is_string(token) ? json_incref(token) : NULL;
    json_decref(reply);
    json_decref(request);
    /* So that passwords can be handed out before the cluster starts to demand them. */
    if (status == MW_ERR_METADATA && etcd->web.code != 0 && strstr(etcd->web.body, "not enabled"))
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
