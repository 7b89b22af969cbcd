#include "refusal.h"

mw_status redis_read_refusal(const mw_store_config *config, const char *error, bool logging_in)
{
    static const char remedy[] = "check MOONWIRE_REDIS_USER and MOONWIRE_REDIS_PASSWORD";
    if (logging_in) /* Its own words may quote the password. */
        return store_fail(config, MW_ERR_DENIED, "it refused the password; %s", remedy);
    char quote[STORE_QUOTE_SIZE];
    store_quote(error, quote);
    if (strncmp(error, "NOAUTH", 6) == 0 || strncmp(error, "NOPERM", 6) == 0)
        return store_fail(config, MW_ERR_DENIED, "%s; %s", quote, remedy);
    return store_fail(config, strstr(error, "OOM") ? MW_ERR_LIMIT : MW_ERR_METADATA, "%s", quote);
}
