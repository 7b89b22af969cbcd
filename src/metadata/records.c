#include "metadata/records.h"

#include "base/clock.h"
#include "base/common.h"

#include <search.h>
#include <stdlib.h>

static int by_key(const void *a, const void *b)
{
    return strcmp(((const record *)a)->key, ((const record *)b)->key);
}

void records_init(records *table, const mw_server_config *limits)
{
    *table = (records){.limits = limits, .next_expiry = MW_NEVER};
    mw_list_init(&table->all);
}

void records_remove(records *table, record *unwanted)
{
    tdelete(unwanted, &table->tree, by_key);
    mw_list_remove(&unwanted->node);
    table->count--;
    table->bytes -= unwanted->bytes;
    free(unwanted->value);
    free(unwanted);
}

static void remove_expired(records *table, int64_t now)
{
    if (now < table->next_expiry)
        return;
    table->next_expiry = MW_NEVER;
    mw_list_for_each (node, &table->all) {
        record *each = mw_container_of(node, record, node);
        if (each->expires_at <= now)
            records_remove(table, each);
        else
            table->next_expiry = MW_MIN(table->next_expiry, each->expires_at);
    }
}

void records_destroy(records *table)
{
    remove_expired(table, MW_NEVER);
}

record *records_find(records *table, const char *key)
{
    record **found = tfind(&(record){.key = key}, &table->tree, by_key);
    if (!found || (*found)->expires_at > mw_now())
        return found ? *found : NULL;
    records_remove(table, *found);
    return NULL;
}

bool records_reserve(records *table, size_t bytes)
{
    if (bytes > table->limits->max_total_bytes - table->bytes)
        remove_expired(table, mw_now());
    bool fits = bytes <= table->limits->max_total_bytes - table->bytes;
    table->bytes += fits ? bytes : 0;
    return fits;
}

static record *add(records *table, const char *key)
{
    if (table->count == table->limits->max_keys)
        remove_expired(table, mw_now());
    size_t key_size = strlen(key) + 1;
    record *added =
        table->count < table->limits->max_keys ? malloc(sizeof *added + key_size) : NULL;
    if (!added)
        return NULL;
    *added = (record){.key = memcpy(added + 1, key, key_size), .expires_at = MW_NEVER};
    if (!tsearch(added, &table->tree, by_key)) {
        free(added);
        return NULL;
    }
    mw_list_append(&table->all, &added->node);
    table->count++;
    return added;
}

record *records_put(records *table, const char *key, char *value, size_t bytes)
{
    record *kept = records_find(table, key);
    if (!kept && !(kept = add(table, key)))
        return NULL;
    table->bytes -= kept->bytes;
    free(kept->value);
    kept->value = value;
    kept->bytes = bytes;
    return kept;
}

void records_set_lifetime(records *table, record *kept, int64_t lifetime_ms)
{
    kept->expires_at = lifetime_ms > 0 ? mw_deadline_after(lifetime_ms) : MW_NEVER;
    table->next_expiry = MW_MIN(table->next_expiry, kept->expires_at);
}
