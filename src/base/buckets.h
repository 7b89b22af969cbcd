/* A chained hash table over intrusive lists. Its size is fixed, for the few thousand peers that
 * an engine has, so that adding to it cannot fail. */
#ifndef MW_BASE_BUCKETS_H
#define MW_BASE_BUCKETS_H

#include "base/list.h"

#include <stdint.h>

enum { MW_BUCKET_COUNT = 1024 };

typedef struct mw_buckets {
    mw_list chains[MW_BUCKET_COUNT];
} mw_buckets;

static inline void mw_buckets_init(mw_buckets *buckets)
{
    for (int i = 0; i < MW_BUCKET_COUNT; i++)
        mw_list_init(&buckets->chains[i]);
}

static inline mw_list *mw_bucket(mw_buckets *buckets, uint64_t hash)
{
    return &buckets->chains[hash % MW_BUCKET_COUNT];
}

/* FNV-1a. */
static inline uint64_t mw_hash_text(const char *text)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return hash;
}

#endif
