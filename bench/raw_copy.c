/* What one thread of non-temporal copies can do, with no engine around it. The buffers are an
 * engine's, so that both have the same pages, and the copy loop is the shm transport's own. */
#include "base/streaming.h"
#include "bench/pattern.h"
#include "driver.h"

#include <moonwire/moonwire.h>

static uint8_t *buffers[2];

/* Both buffers are the initiator's: its process does all the work either way. */
void *driver_allocate(const workload *work, bool target)
{
    mw_engine engine = 0;
    (void)work;
    if (target)
        return NULL;
    require(mw_engine_create(NULL, &engine) == MW_OK, "mw_engine_create");
    for (int i = 0; i < 2; i++)
        require(mw_allocate(engine, BUFFER_BYTES, NULL, (void **)&buffers[i]) == MW_OK,
                "mw_allocate");
    return buffers[0];
}

void driver_serve(const workload *work)
{
    (void)work;
}

void driver_connect(const workload *work)
{
    require(!work->writing, "a read, which is the same copy as a write");
    pattern_fill(buffers[1], SOURCE_SEED, 0, BUFFER_BYTES);
}

void driver_move_batch(const workload *work, uint64_t first_move)
{
    mw_streamer streamer = mw_streamers()[0];
    for (uint64_t move = first_move; move < first_move + work->batch_size; move++)
        mw_streaming_copy(streamer, buffers[0] + offset_of(work, work->local_order, move),
                          buffers[1] + offset_of(work, work->remote_order, move), work->block_size);
    mw_streaming_fence();
}

void driver_finish(const workload *work)
{
    (void)work;
}
