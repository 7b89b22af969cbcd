/* What an HTTP metadata server's reply means. */
#ifndef MW_METADATA_HTTP_REPLIES_H
#define MW_METADATA_HTTP_REPLIES_H

#include "metadata/module.h"
#include "metadata/web_reply.h"

/* An error may overwrite the body. `method` is for its message. */
mw_status http_read_reply(const mw_store_config *config, const char *method, web_reply *reply);

#endif
