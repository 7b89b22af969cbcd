#include "address.h"

#include "base/common.h"

#include <stdlib.h>

/* Moves past `mark` and the number after it, if that is what comes next. */
static void take_number(const char **at, char mark, long *number)
{
    size_t digits = **at == mark ? strspn(*at + 1, "0123456789") : 0;
    if (digits == 0 || digits > 5)
        return;
    *number = strtol(*at + 1, NULL, 10);
    *at += 1 + digits;
}

bool redis_address_parse(const char *text, redis_address *address)
{
    bool bracketed = *text == '[';
    const char *at = text + bracketed;
    size_t length = strcspn(at, bracketed ? "]" : ":/");
    if (length == 0 || length >= sizeof address->host || (bracketed && !at[length]))
        return false;
    mw_copy_text(address->host, length + 1, at);
    at += length + bracketed;
    take_number(&at, ':', &address->port);
    take_number(&at, '/', &address->database);
    return (!*at || strcmp(at, "/") == 0) && address->port <= UINT16_MAX;
}
