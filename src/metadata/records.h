/* A server's records, within their limits. */
#ifndef MW_METADATA_RECORDS_H
#define MW_METADATA_RECORDS_H

#include "base/list.h"
#include "base/services.h"

typedef struct record {
    const char *key;
    char *value;
    size_t bytes;
    int64_t expires_at;
    mw_list node;
} record;

typedef struct records {
    const mw_server_config *limits;
    void *tree;
    mw_list all;
    uint64_t count;
    uint64_t bytes;      /* of values, and of uploads that are under way */
    int64_t next_expiry; /* no record has an earlier one */
} records;

void records_init(records *table, const mw_server_config *limits);
void records_destroy(records *table);

/* NULL if there is none, or it has expired. */
record *records_find(records *table, const char *key);

/* Counts bytes that are about to be allocated for a value. False: there is no room. */
bool records_reserve(records *table, size_t bytes);

/* Takes the value, whose bytes are reserved, unless it returns NULL for want of room. */
record *records_put(records *table, const char *key, char *value, size_t bytes);

/* 0 means forever. */
void records_set_lifetime(records *table, record *kept, int64_t lifetime_ms);

void records_remove(records *table, record *unwanted);

#endif
