/* The reply to an HTTP request, gathered from the pieces that libcurl hands over. */
#ifndef MW_METADATA_WEB_REPLY_H
#define MW_METADATA_WEB_REPLY_H

#include <stdbool.h>
#include <stddef.h>

typedef struct web_reply {
    long code;
    char *body; /* with a NUL after it */
    size_t bytes;
    char head[4096]; /* its header lines, as many as fit */
} web_reply;

/* Empties it for the next request. False: out of memory. */
bool web_reply_clear(web_reply *reply);

void web_reply_add_line(web_reply *reply, const char *line, size_t bytes);

/* False if the body would be too large. */
bool web_reply_add_body(web_reply *reply, const char *data, size_t bytes);

/* False if the reply has no such header. */
bool web_reply_header(const web_reply *reply, const char *name, char *value, size_t size);

/* The start of the body, fit for a message. It overwrites the body. */
const char *web_reply_excerpt(web_reply *reply);

#endif
