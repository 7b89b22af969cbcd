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

static mw_transfer write_after(const pair *p, void *stream, mw_request request)
{
    request.op = MW_WRITE;
    request.entries = (mw_entry[]){entry_of(p, 0, 0, MIB)};
    request.entry_count = 1;
    request.after = &MW_STREAM(.handle = stream);
    return start_request(p, request);
}

PAIR_TEST(a_transfer_stopped_while_it_waits_for_room_does_not_wait_for_its_stream)
{
    pair *p = PAIR(.settings = SETTINGS("max_pending_transfers=1"));
    void *stream = sim_gpu_stream(0);
    sim_gpu_stream_hold(stream, true);
    write_after(p, stream, MW_REQUEST(.time_limit_ms = 200));
    mw_transfer stale = write_after(p, stream, MW_REQUEST(.incarnation = 1));
    mw_status status = mw_transfer_test(p->engine, stale);
    sim_gpu_stream_free(stream);
    assert_status(status, MW_ERR_RESTARTED);
}
