/* The store under test, which is open for each test. */
#ifndef TESTS_STORES_STORES_H
#define TESTS_STORES_STORES_H

#include "support/check.h"

#include <moonwire/metadata.h>

extern const char *store_kind, *store_url;
extern mw_store store;

/* Like Mooncake's own servers, it has no conditions or lifetimes. */
bool store_is_plain(void);

mw_status put_text(const char *key, const char *text);

/* "(none)" if there is no such key. Valid until the next call. */
const char *text_of(const char *key);

#endif
