/* What follows "redis://" and the password. */
#ifndef MW_METADATA_REDIS_ADDRESS_H
#define MW_METADATA_REDIS_ADDRESS_H

#include <stdbool.h>

typedef struct redis_address {
    char host[256];
    long port, database;
} redis_address;

/* "host:port/database" or "[v6]:port/database". Either number is left as it was if the text has
 * none. Pure. */
bool redis_address_parse(const char *text, redis_address *address);

#endif
