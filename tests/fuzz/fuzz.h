/* What the fuzz targets share. Each gives its whole input to every one of its decoders, so that a
 * file of the corpus is just what a peer would send or a user would write. */
#ifndef MW_TESTS_FUZZ_H
#define MW_TESTS_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each target defines it, and libFuzzer or replay.c calls it. Returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* Unlike assert(), it holds in every type of build. */
#define expect(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* The input with a terminator, to free(). */
char *fuzz_text(const uint8_t *bytes, size_t size);

/* Whether the text ends within `size` bytes, and could go into a log as it is. */
bool fuzz_is_printable(const char *text, size_t size);

#endif
