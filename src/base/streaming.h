/* Copies with non-temporal stores. */
#ifndef MW_BASE_STREAMING_H
#define MW_BASE_STREAMING_H

#include <stddef.h>

/* Copies whole cache lines to an aligned destination, around the caches. */
typedef void (*mw_streamer)(void *to, const void *from, size_t lines);

/* Those that this processor can run, best first; NULL ends them, and may be all there is. */
const mw_streamer *mw_streamers(void);

/* A copy that neither reads the destination first nor evicts the working set for it. Others may
 * not see it until mw_streaming_fence(). */
void mw_streaming_copy(mw_streamer streamer, void *to, const void *from, size_t bytes);
void mw_streaming_fence(void);

#endif
