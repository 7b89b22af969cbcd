/* An intrusive hash table for keys that come from a counter. All zeros is an empty one. */
#ifndef SIM_UB_TABLE_H
#define SIM_UB_TABLE_H

#include <stddef.h>
#include <stdint.h>

enum { TABLE_BUCKETS = 1 << 16 };

typedef struct table_entry {
    struct table_entry *next;
    uint64_t key;
    void *value;
} table_entry;

typedef struct table {
    table_entry *buckets[TABLE_BUCKETS];
} table;

static inline table_entry **table_slot(table *self, uint64_t key)
{
    table_entry **slot = &self->buckets[key % TABLE_BUCKETS];
    while (*slot && (*slot)->key != key)
        slot = &(*slot)->next;
    return slot;
}

static inline void table_add(table *self, table_entry *entry, uint64_t key, void *value)
{
    *entry = (table_entry){.key = key, .value = value};
    *table_slot(self, key) = entry;
}

static inline void *table_find(table *self, uint64_t key)
{
    const table_entry *entry = *table_slot(self, key);
    return entry ? entry->value : NULL;
}

/* Harmless if the key is absent. */
static inline void table_remove(table *self, uint64_t key)
{
    table_entry **slot = table_slot(self, key);
    if (*slot)
        *slot = (*slot)->next;
}

#endif
