/* Jansson's output, in memory of our own: the program may have given it another allocator. */
#ifndef MW_BASE_JSON_H
#define MW_BASE_JSON_H

#include <jansson.h>

/* Takes the value, which may be NULL. Gives text to free(), or NULL if memory ran out. */
char *mw_json_text(json_t *value, size_t flags);

#endif
