/* The ways in which bytes move on one machine. */
#ifndef MW_SHM_COPY_H
#define MW_SHM_COPY_H

#include "base/streaming.h"
#include "transport/staged.h"

#include <stdbool.h>
#include <sys/types.h>

/* Starts fetching a range that is needed soon. */
static inline void shm_prefetch(const void *address, size_t bytes)
{
    for (size_t at = 0; at < bytes && at < 256; at += 64)
        __builtin_prefetch((const char *)address + at);
}

/* Copies between the spans' `local` memory and consecutive bytes of a slot, passing over refused
 * spans, which may lose their `local`. `verdicts` may be NULL. False: a device failed. */
bool shm_pack(mw_stager stager, uint8_t *slot, mw_entry *spans, uint32_t count,
              const int8_t *verdicts);
bool shm_unpack(mw_stager stager, const uint8_t *slot, mw_entry *spans, uint32_t count,
                const int8_t *verdicts);

/* Reads each span's `remote` range of another process into its `local` one. Returns 0 or an errno.
 * Nothing here ever writes into another process, whose id might have been reused. */
int shm_pull(pid_t process, const mw_entry *spans, uint32_t count, const int8_t *verdicts);

/* Tries it on a word that should hold `expected`. */
int shm_try_pull(pid_t process, uint64_t address, uint64_t expected);

#endif
