/* HTTP requests through libcurl, over a connection that is kept. */
#ifndef MW_METADATA_WEB_H
#define MW_METADATA_WEB_H

#include "metadata/module.h"

#include <curl/curl.h>

typedef struct web_client {
    const mw_store_config *config;
    CURL *curl;
    struct curl_slist *headers; /* for the next request */
    bool out_of_memory;

    /* Of the last request. */
    bool sent; /* so the server may have acted on it, even if it failed */
    long code;
    char *body; /* with a NUL after it */
    size_t bytes;
    char head[4096]; /* the reply's header lines, as many as fit */
} web_client;

mw_status web_open(web_client *web, const mw_store_config *config);
void web_close(web_client *web);

/* Adds "name: value" to the next request, unless the value is empty. */
void web_add_header(web_client *web, const char *name, const char *value);

/* MW_OK means that some reply came. `body` may be NULL. */
mw_status web_request(web_client *web, const char *method, const char *url, const void *body,
                      size_t bytes, int64_t timeout_ms);

/* False if the reply has no such header. */
bool web_reply_header(const web_client *web, const char *name, char *value, size_t size);

/* The start of the reply's body, fit for a message. It overwrites the body. */
const char *web_excerpt(web_client *web);

#endif
