/* Whatever befalls a transfer, it ends, and the streams that wait for it go on. */
#include "gpu_ipc/rig.h"

PAIR_TEST(destroying_an_engine_waits_for_its_copies_and_lets_streams_go)
{
    pair *p = PAIR(.bytes = 256 * MIB);
    warm_up(p);
    void *stream = sim_gpu_stream(0);
    mw_transfer transfer = start_move(p, MW_READ, 0, p->bytes);
    assert_ok(mw_transfer_hold_stream(p->engine, transfer, &MW_STREAM(.handle = stream)));
    assert_ok(mw_engine_destroy(p->engine));
    assert_eventually(sim_gpu_stream_idle(stream));
    sim_gpu_stream_free(stream);
}
