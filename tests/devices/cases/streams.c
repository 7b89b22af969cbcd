/* A transfer after a stream's work, and a stream's work after a transfer. */
#include "devices/rig/scene.h"

#define BYTES (300 * KIB + 1)

/* Long enough for something that should wait to show that it does not. */
enum { MOMENT_MS = 20 };

typedef struct pipeline {
    buffer *spare, *near, *far;
    mw_entry entry;
    mw_stream stream;
} pipeline;

static pipeline open_pipeline(const char *settings)
{
    open_scene(settings);
    pipeline made = {new_buffer(NEAR, 0, BYTES), new_buffer(NEAR, 0, BYTES),
                     new_buffer(FAR, 0, BYTES), .stream = MW_STREAM(new_stream())};
    made.entry = whole_entry(made.near, made.far);
    return made;
}

static void queue_copy(const mw_stream *stream, buffer *to, const buffer *from)
{
    assert_true(vendor_stream_copy(stream->handle, to->start, from->start, BYTES));
}

static void expect_copied(buffer *to, const buffer *from)
{
    memcpy(expected_at(to, 0), expected_at(from, 0), BYTES);
}

static mw_transfer submit_after(const mw_stream *stream, mw_op op, mw_entry entry, int64_t limit_ms)
{
    return submit((mw_request){
        .op = op, .entries = &entry, .entry_count = 1, .time_limit_ms = limit_ms, .after = stream});
}

/* ---- A transfer after a stream -------------------------------------------------------------- */

static void check_write_waits(pipeline *p, int64_t wait_ms)
{
    assert_true(vendor_plug(p->stream.handle));
    queue_copy(&p->stream, p->near, p->spare);
    mw_transfer transfer = submit_after(&p->stream, MW_WRITE, p->entry, 0);
    assert_status(mw_transfer_wait(near_engine, transfer, wait_ms), MW_PENDING);
    vendor_unplug();
    assert_ok(conclude(transfer));
    expect_copied(p->near, p->spare);
    expect_moved(MW_WRITE, &p->entry, 1);
    assert_buffers_as_expected();
}

DEVICE_TEST(a_write_sends_what_the_stream_produced)
{
    pipeline p = open_pipeline("");
    check_write_waits(&p, MOMENT_MS);
    assert_int_equal(bytes_over(near_engine, route_in_use->carrier), BYTES);
}

DEVICE_TEST(a_write_waits_for_the_default_stream)
{
    pipeline p = open_pipeline("");
    p.stream.handle = NULL;
    check_write_waits(&p, MOMENT_MS);
}

DEVICE_TEST(a_write_waits_for_a_stream_of_another_device)
{
    need_two_devices();
    pipeline p = open_pipeline("");
    char location[32];
    snprintf(location, sizeof location, "%s:1", vendor_name);
    assert_true(vendor_set_device(1));
    p.stream = MW_STREAM(new_stream());
    assert_true(vendor_set_device(0));

    mw_request request = MW_REQUEST(far_peer, MW_WRITE, &p.entry, 1, .after = &p.stream);
    assert_status(mw_run(near_engine, &request), MW_ERR_DEVICE);
    assert_error_mentions("name its own");
    p.stream.location = location;
    check_write_waits(&p, MOMENT_MS);
}

DEVICE_TEST(host_memory_and_notifications_wait_for_a_stream_too)
{
    pipeline p = open_pipeline("");
    mw_entry entry = whole_entry(new_buffer(NEAR, HOST, BYTES), p.far);
    assert_true(vendor_plug(p.stream.handle));
    mw_transfer write = submit_after(&p.stream, MW_WRITE, entry, 0);
    mw_transfer note = submit((mw_request){
        .op = MW_WRITE, .notification = "go", .notification_bytes = 2, .after = &p.stream});
    assert_status(node_take_notification(FAR, MOMENT_MS), MW_PENDING);
    assert_status(mw_transfer_test(near_engine, write), MW_PENDING);
    vendor_unplug();
    assert_ok(conclude(write));
    assert_ok(conclude(note));
    assert_ok(node_take_notification(FAR, 0));
    expect_moved(MW_WRITE, &entry, 1);
    assert_buffers_as_expected();
}

DEVICE_TEST(other_transfers_pass_one_that_waits)
{
    pipeline p = open_pipeline("");
    assert_ok(move_entry(MW_WRITE, p.entry)); /* opening an IPC handle may wait for every stream */
    assert_true(vendor_plug(p.stream.handle));
    mw_transfer waiting = submit_after(&p.stream, MW_READ, p.entry, 0);
    assert_ok(move_entry(MW_WRITE, whole_entry(p.spare, p.far)));
    vendor_unplug();
    assert_ok(conclude(waiting));
    expect_moved(MW_READ, &p.entry, 1);
    assert_buffers_as_expected();
}

DEVICE_TEST(a_transfer_that_waits_can_be_cancelled_or_time_out)
{
    pipeline p = open_pipeline("");
    assert_true(vendor_plug(p.stream.handle));
    mw_transfer cancelled = submit_after(&p.stream, MW_WRITE, p.entry, 0);
    assert_ok(mw_transfer_cancel(near_engine, cancelled));
    assert_status(conclude(cancelled), MW_ERR_CANCELLED);
    assert_status(conclude(submit_after(&p.stream, MW_READ, p.entry, MOMENT_MS)), MW_ERR_TIMEOUT);
    vendor_unplug();
    assert_true(vendor_stream_wait(p.stream.handle));
    sleep_ms(MOMENT_MS);
    assert_buffers_as_expected();
}

DEVICE_TEST(a_transfer_that_waits_ends_with_its_peer_handle)
{
    pipeline p = open_pipeline("");
    assert_true(vendor_plug(p.stream.handle));
    mw_transfer transfer = submit_after(&p.stream, MW_WRITE, p.entry, 0);
    assert_ok(mw_peer_close(near_engine, far_peer));
    assert_status(conclude(transfer), MW_ERR_CANCELLED);
    vendor_unplug();
    assert_buffers_as_expected();
}

DEVICE_TEST(a_slow_stream_is_no_stalled_peer)
{
    pipeline p = open_pipeline("stall_timeout=300ms");
    assert_ok(move_entry(MW_READ, p.entry));
    check_write_waits(&p, 450);
}

/* ---- A stream after a transfer -------------------------------------------------------------- */

/* A read that cannot end while the far process is stopped, and a stream that copies its result. */
static mw_transfer start_held_read(pipeline *p)
{
    /* Device to device might go on without the far process. */
    buffer *far = new_buffer(FAR, HOST, BYTES);
    p->entry = whole_entry(p->near, far);
    assert_ok(move_entry(MW_WRITE, p->entry));
    refill(far);
    far_node_pause();
    mw_transfer transfer = submit_after(NULL, MW_READ, p->entry, 0);
    assert_ok(mw_transfer_hold_stream(near_engine, transfer, &p->stream));
    queue_copy(&p->stream, p->spare, p->near);
    sleep_ms(MOMENT_MS);
    assert_false(vendor_stream_is_idle(p->stream.handle));
    return transfer;
}

static void assert_lets_go(const pipeline *p)
{
    assert_eventually(vendor_stream_is_idle(p->stream.handle));
}

DEVICE_TEST(a_held_stream_consumes_what_was_read)
{
    pipeline p = open_pipeline("");
    mw_transfer transfer = start_held_read(&p);
    far_node_resume();
    assert_lets_go(&p);
    assert_ok(mw_transfer_test(near_engine, transfer));
    expect_moved(MW_READ, &p.entry, 1);
    expect_copied(p.spare, p.near);
    assert_buffers_as_expected();

    assert_ok(mw_transfer_hold_stream(near_engine, transfer, &p.stream));
    assert_lets_go(&p);
}

DEVICE_TEST(a_held_stream_goes_on_after_a_release)
{
    pipeline p = open_pipeline("");
    assert_ok(mw_transfer_release(near_engine, start_held_read(&p)));
    assert_lets_go(&p);
}

DEVICE_TEST(a_held_stream_goes_on_when_the_peer_is_killed)
{
    pipeline p = open_pipeline("connect_timeout=1s");
    mw_transfer transfer = start_held_read(&p);
    far_node_kill();
    assert_lets_go(&p);
    assert_status(conclude(transfer), MW_ERR_UNREACHABLE);
}

DEVICE_TEST(a_held_stream_goes_on_when_the_engine_is_destroyed)
{
    pipeline p = open_pipeline("");
    start_held_read(&p);
    node_stop(NEAR);
    assert_lets_go(&p);
}

/* ---- Both ----------------------------------------------------------------------------------- */

DEVICE_TEST(transfers_take_their_turns_within_one_stream)
{
    pipeline p = open_pipeline("");
    buffer *result = new_buffer(NEAR, 0, BYTES);
    mw_entry back = whole_entry(result, p.far);
    assert_true(vendor_plug(p.stream.handle));
    queue_copy(&p.stream, p.near, p.spare);
    mw_transfer write = submit_after(&p.stream, MW_WRITE, p.entry, 0);
    assert_ok(mw_transfer_hold_stream(near_engine, write, &p.stream));
    mw_transfer read = submit_after(&p.stream, MW_READ, back, 0);
    assert_ok(mw_transfer_hold_stream(near_engine, read, &p.stream));
    vendor_unplug();
    assert_lets_go(&p);
    assert_ok(mw_transfer_test(near_engine, write));
    assert_ok(mw_transfer_test(near_engine, read));
    expect_copied(p.near, p.spare);
    expect_moved(MW_WRITE, &p.entry, 1);
    expect_moved(MW_READ, &back, 1);
    assert_buffers_as_expected();
}

/* More than a device has queues, so that our own copies share one with a stream that is held. */
DEVICE_TEST(many_held_streams_do_not_hold_up_the_transfer)
{
    pipeline p = open_pipeline("");
    mw_stream streams[24];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = MW_STREAM(new_stream());
    assert_true(vendor_plug(p.stream.handle));
    mw_transfer transfer = submit_after(&p.stream, MW_WRITE, p.entry, 0);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        assert_ok(mw_transfer_hold_stream(near_engine, transfer, &streams[i]));
    vendor_unplug();
    assert_ok(conclude(transfer));
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        assert_eventually(vendor_stream_is_idle(streams[i].handle));
}

/* A runtime makes callbacks one at a time. Were the consumer's to start first, it would wait for a
 * transfer that waits for the producer's. */
DEVICE_TEST(a_held_stream_does_not_block_the_stream_that_its_transfer_awaits)
{
    pipeline p = open_pipeline("");
    mw_stream consumer = MW_STREAM(new_stream());
    assert_true(vendor_plug(p.stream.handle));
    mw_transfer first = submit_after(&p.stream, MW_WRITE, p.entry, 0);
    assert_ok(mw_transfer_hold_stream(near_engine, first, &p.stream));
    mw_transfer second = submit_after(&p.stream, MW_READ, p.entry, PATIENCE_MS / 2);
    assert_ok(mw_transfer_hold_stream(near_engine, second, &consumer));
    sleep_ms(MOMENT_MS);
    vendor_unplug();
    assert_ok(conclude(second));
    assert_ok(conclude(first));
    assert_eventually(vendor_stream_is_idle(consumer.handle));
}
