/* JSON to and from text, where Jansson's own calls will not do. */
#ifndef MW_BASE_JSON_H
#define MW_BASE_JSON_H

#include <jansson.h>

/* As json_loadb(), which passes over a zero byte that follows a number or a keyword. This refuses
 * it, so that what it accepts means the same when it is kept as a string. */
json_t *mw_json_parse(const void *text, size_t bytes, size_t flags, json_error_t *error);

/* Takes the value, which may be NULL. Gives text to free(), or NULL if memory ran out. The memory
 * is our own, since the program may have given Jansson another allocator. */
char *mw_json_text(json_t *value, size_t flags);

#endif
