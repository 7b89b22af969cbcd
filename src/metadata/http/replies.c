#include "replies.h"

static mw_status status_of(const web_reply *reply)
{
    switch (reply->code) {
    case 400:
        return strstr(reply->body, "Duplicate") ? MW_ERR_CONFLICT : MW_ERR_METADATA;
    case 401:
    case 403:
        return MW_ERR_DENIED;
    case 404:
        return MW_ERR_NOT_FOUND;
    case 412:
        return MW_ERR_CONFLICT;
    case 413:
    case 414:
    case 507:
        return MW_ERR_LIMIT;
    default:
        return MW_ERR_METADATA;
    }
}

mw_status http_read_reply(const mw_store_config *config, const char *method, web_reply *reply)
{
    if (reply->code == 200)
        return MW_OK;
    mw_status status = status_of(reply);
    return store_fail(config, status, "it answered %s with %ld: %s", method, reply->code,
                      web_reply_excerpt(reply));
}
