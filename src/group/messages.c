#include "group/messages.h"

#include "base/error.h"
#include "group/group.h"
#include "group/reduce.h"

#include <inttypes.h>

static mw_status check_ends(const mw_group_state *group, const mw_standing *standing, int slot)
{
    if (!standing->is_active)
        return mw_driver_fail_as_inactive(group);
    if (standing->view->seats[slot].state != MW_SLOT_ACTIVE)
        return mw_link_fail_as_absent(standing->view, slot);
    return MW_OK;
}

void mw_messages_add(mw_group_state *group, mw_work_state *work)
{
    mw_driver *driver = &group->driver;
    mw_link *link = &driver->links[work->task.peer];
    mw_list_append(work->task.kind == MW_SEND ? &link->sends : &link->receives, &work->node);
    mw_list_move(&driver->links_with_messages, &link->node);
    mw_status status = check_ends(group, &driver->latest, work->task.peer);
    if (status != MW_OK)
        mw_driver_end(group, work, status, work->task.peer);
}

/* ---- Sending. One at a time, so that a refusal is known to be its own -------------------------
 */

static mw_status push_piece(mw_work_state *work, mw_pipe *pipe)
{
    mw_buffer input = work->task.input.first;
    size_t room = 0;
    char *payload = mw_pipe_claim(pipe, &room);
    if (!payload)
        return MW_PENDING;
    uint64_t bytes = MW_MIN(input.bytes - work->done_bytes, room);
    mw_status status =
        bytes ? mw_stage_read(work->stage, payload, input.data + work->done_bytes, bytes) : MW_OK;
    if (status != MW_OK)
        return status;
    mw_pipe_post(pipe, (mw_heading){.total = input.bytes,
                                    .offset = work->done_bytes,
                                    .bytes = bytes,
                                    .topic = work->task.type});
    if (!work->first_message)
        work->first_message = pipe->sent;
    if ((work->done_bytes += bytes) == input.bytes)
        work->last_message = pipe->sent;
    return MW_OK;
}

static mw_status send(mw_work_state *work, mw_pipe *pipe, bool *moved)
{
    const mw_receipt *receipt = mw_pipe_read_receipt(pipe);
    if (work->first_message && receipt->refused >= work->first_message)
        return receipt->reason == MW_ERR_MISMATCH
                   ? mw_fail(MW_ERR_MISMATCH, "that rank expects another length or type")
                   : mw_fail(MW_ERR_CANCELLED, "that rank gave its receive up half way");
    for (int pieces = 0; pieces < MW_PIPE_SLOTS && !work->last_message; pieces++) {
        mw_status status = push_piece(work, pipe);
        if (status != MW_OK)
            return status;
        *moved = true;
    }
    return work->last_message && receipt->consumed >= work->last_message ? MW_OK : MW_PENDING;
}

/* ---- Receiving ------------------------------------------------------------------------------ */

static mw_status check_piece(const mw_work_state *work, const mw_heading *heading)
{
    const mw_task *task = &work->task;
    if (heading->total == task->output.first.bytes && heading->topic == task->type &&
        heading->bytes <= heading->total - heading->offset)
        return MW_OK;
    char text[MW_GIST_TEXT_SIZE];
    mw_gist theirs = {heading->total, -1, MW_SEND, (uint8_t)heading->topic};
    return mw_fail(MW_ERR_MISMATCH, "that rank calls %s", mw_gist_describe(theirs, text));
}

/* A first piece may follow a send that was given up half way, and other pieces one that was
 * refused. */
static void take_piece(mw_work_state *work, mw_pipe *pipe, const mw_heading *heading,
                       const char *payload)
{
    mw_buffer output = work->task.output.first;
    if (heading->offset == 0) {
        work->done_bytes = 0;
        work->first_message = heading->number;
    } else if (heading->offset != work->done_bytes) {
        mw_pipe_consume(pipe);
        return;
    }
    work->status = check_piece(work, heading);
    if (work->status == MW_OK && heading->bytes)
        work->status =
            mw_stage_write(work->stage, output.data + heading->offset, payload, heading->bytes);
    if (work->status != MW_OK) {
        mw_copy_text(work->cause, sizeof work->cause, mw_last_error());
        mw_pipe_refuse(pipe, heading->number, work->status);
        work->last_message = heading->number;
        return;
    }
    mw_pipe_consume(pipe);
    if ((work->done_bytes += heading->bytes) == output.bytes) {
        mw_pipe_acknowledge(pipe);
        work->last_message = heading->number;
    }
}

static mw_status outcome_of_receive(const mw_work_state *work)
{
    return work->status == MW_OK ? MW_OK : mw_fail(work->status, "%s", work->cause);
}

/* It ends only once the sender has been told, since this program may then end too. */
static mw_status receive(mw_work_state *work, mw_pipe *pipe, bool *moved)
{
    for (int pieces = 0; pieces < MW_PIPE_SLOTS && !work->last_message; pieces++) {
        mw_heading heading;
        const char *payload = mw_pipe_peek(pipe, &heading);
        if (!payload)
            return MW_PENDING;
        take_piece(work, pipe, &heading, payload);
        *moved = true;
    }
    return work->last_message && mw_pipe_has_acknowledged(pipe) ? outcome_of_receive(work)
                                                                : MW_PENDING;
}

/* ---- Both ----------------------------------------------------------------------------------- */

static void end(mw_group_state *group, mw_work_state *work, mw_status status)
{
    int slot = work->task.peer;
    mw_pipe *pipe = group->driver.links[slot].pipes[MW_LANE_SENDS];
    bool is_half_received =
        work->task.kind == MW_RECEIVE && work->first_message && !work->last_message;
    mw_driver_end(group, work, status, slot);
    if (is_half_received)
        mw_pipe_refuse(pipe, pipe->own.consumed, MW_ERR_CANCELLED);
}

void mw_messages_cancel(mw_group_state *group, mw_work_state *work)
{
    end(group, work, MW_ERR_CANCELLED);
}

static bool advance_first(mw_group_state *group, const mw_list *queue, bool may_give_up)
{
    mw_work_state *work = mw_first_work(queue);
    mw_status status = work ? mw_driver_test_stream(group, work) : MW_PENDING;
    if (status == MW_PENDING)
        return false;
    int slot = work->task.peer;
    bool moved = false;
    mw_pipe *pipe = mw_link_pipe(group, slot, MW_LANE_SENDS);
    if (status == MW_OK && !pipe)
        status = mw_fail_no_memory("a pipe to a rank");
    if (status == MW_OK)
        status = (work->task.kind == MW_SEND ? send : receive)(work, pipe, &moved);
    if (status == MW_PENDING && !moved) {
        status = may_give_up ? mw_link_await(group, slot, MW_LANE_SENDS) : MW_OK;
        if (status == MW_OK)
            return false;
    } else {
        mw_link_note_progress(&group->driver.links[slot]);
    }
    if (status != MW_PENDING)
        end(group, work, status);
    return true;
}

bool mw_messages_advance(mw_group_state *group)
{
    bool moved = false;
    mw_list_for_each (node, &group->driver.links_with_messages) {
        mw_link *link = mw_container_of(node, mw_link, node);
        moved |= advance_first(group, &link->sends, true);
        moved |= advance_first(group, &link->receives, true);
        if (mw_list_empty(&link->sends) && mw_list_empty(&link->receives))
            mw_list_remove(node);
    }
    return moved;
}

/* What the rank left behind still counts: it may have done its part, and ended. */
static void wind_up(mw_group_state *group, const mw_list *queue, const mw_standing *next)
{
    while (advance_first(group, queue, false))
        continue;
    for (mw_work_state *work = NULL; (work = mw_first_work(queue));) {
        int slot = work->task.peer;
        mw_status status = check_ends(group, next, slot);
        if (work->task.kind == MW_RECEIVE && work->last_message)
            status = outcome_of_receive(work);
        else if (status == MW_OK)
            status = mw_fail(MW_ERR_RANK_FAILED, "another rank has taken slot %d", slot);
        mw_driver_end(group, work, status, slot);
    }
}

void mw_messages_part_with(mw_group_state *group, const mw_standing *next)
{
    for (int slot = 0; slot < group->capacity; slot++) {
        mw_link *link = &group->driver.links[slot];
        if (mw_standings_share(&group->driver.latest, next, slot))
            continue;
        wind_up(group, &link->sends, next);
        wind_up(group, &link->receives, next);
        mw_link_retire_pipe(link, MW_LANE_SENDS);
        mw_link_note_progress(link);
    }
}
