/* The same arithmetic, compiled once for each instruction set. */
#ifndef MW_GROUP_REDUCE_PATHS_H
#define MW_GROUP_REDUCE_PATHS_H

#include <moonwire/group.h>

/* Kernels take a multiple of this many bytes. */
enum { MW_REDUCE_BLOCK = 32 };

typedef void (*mw_reducer)(char *out, const char *left, const char *right, size_t bytes);
typedef void (*mw_divider)(char *data, size_t bytes, unsigned ranks);

typedef struct mw_reduce_path {
    const char *name;
    mw_reducer reducers[MW_FLOAT64 + 1][MW_MAXIMUM + 1];
    mw_divider dividers[MW_FLOAT64 + 1];
} mw_reduce_path;

extern const mw_reduce_path mw_reduce_avx2, mw_reduce_neon, mw_reduce_portable;

/* Those that this processor can take, the fastest first, and then NULL. */
const mw_reduce_path *const *mw_reduce_paths(void);

/* mw_reduce() and mw_divide() by a given path. */
void mw_reduce_by(const mw_reduce_path *path, mw_type type, mw_reduction reduction, void *out,
                  const void *left, const void *right, size_t count);
void mw_divide_by(const mw_reduce_path *path, mw_type type, void *data, size_t count,
                  unsigned ranks);

#endif
