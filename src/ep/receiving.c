/* Deciding which ranks a call goes on with, and ending it. */
#include "ep/ep.h"

#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>

/* How often a call that waits reads its mask again, and asks after the ranks. */
#define REVIEW_PERIOD (20 * MW_MILLISECOND)

/* A rank that is held up by a third is given more time, but no more timeouts than this in all. */
enum { MOST_TIMEOUTS = 4, PULSES_IN_A_TIMEOUT = 4 };

/* A rank that has come is not to blame for how long allocating and mapping a berth take. */
#define TIME_FOR_ROOM (5 * MW_SECOND)

enum { SHARES_OF_ROOM = 4 };

static int64_t after_timeouts(const ep_call *call, int64_t start, int64_t count)
{
    int64_t timeout_us = call->given.timeout_us;
    bool is_endless = timeout_us <= 0 || timeout_us > MW_NEVER / 16 / MW_MICROSECOND;
    return is_endless ? MW_NEVER : start + count * timeout_us * MW_MICROSECOND;
}

static int64_t next_pulse(const ep_call *call, int64_t now)
{
    int64_t timeout_at = after_timeouts(call, now, 1);
    return timeout_at == MW_NEVER ? MW_NEVER : now + (timeout_at - now) / PULSES_IN_A_TIMEOUT;
}

void ep_start_receiving(ep_state *ep, ep_call *call)
{
    int64_t now = mw_now();
    call->phase = EP_RECEIVING;
    call->receiving_since = now;
    /* Between the halves, the mask may have changed. */
    call->review_at = call->given.mode == MW_EP_APART ? now : now + REVIEW_PERIOD;
    call->pulse_at = next_pulse(call, now);
    for (size_t rank = 0; rank < ep->mesh->ranks; rank++)
        call->parts[rank].deadline = after_timeouts(call, now, 1);
}

int64_t ep_next_look(const ep_state *ep, const ep_call *call)
{
    if (call->phase != EP_RECEIVING)
        return MW_NEVER;
    int64_t next = MW_MIN(call->review_at, call->pulse_at);
    for (size_t rank = 0; rank < ep->mesh->ranks; rank++) {
        if (call->parts[rank].verdict == EP_AWAITED)
            next = MW_MIN(next, call->parts[rank].deadline);
    }
    return next;
}

/* ---- Verdicts ------------------------------------------------------------------------------- */

static void drop(ep_state *ep, ep_call *call, size_t rank, const char *why)
{
    ep_link *link = &ep->mesh->links[rank];
    call->parts[rank].verdict = EP_DROPPED;
    link->was_dropped = true;
    if (call->mask[rank])
        mw_log(ep->log_level, MW_LOG_WARNING, "rank %zu goes on without rank %zu, which %s%s%s",
               ep->mesh->rank, rank, why, *link->cause ? ": " : "", link->cause);
}

static const ep_waybill *waybill_from(const ep_link *link, const ep_call *call)
{
    const ep_waybill *waybill = &link->heard.lanes[ep_lane_of(call->number)].waybill;
    return waybill->call == call->number ? waybill : NULL;
}

static bool is_alike(const ep_waybill *waybill, const ep_call *call)
{
    return memcmp(&waybill->shape, &call->shape, sizeof call->shape) == 0;
}

/* Enough that chance will not soon ask for more, but never the worst case for each of many ranks.
 */
static size_t generous_room(const ep_call *call, const ep_mesh *mesh, const ep_waybill *waybill)
{
    size_t max_tokens = call->shape.max_tokens;
    size_t top_k = (size_t)call->given.top_k;
    size_t routes = max_tokens * MW_MIN(top_k, ep_own_experts(call, mesh));
    if (call->shape.kind == EP_COMBINE)
        routes = MW_MIN(
            routes, MW_MAX(2 * waybill->routes, SHARES_OF_ROOM * max_tokens * top_k / mesh->ranks));
    return ep_parcel_bytes(call->shape, MW_MAX(routes, waybill->routes));
}

static mw_status make_room(const ep_call *call, ep_mesh *mesh)
{
    size_t lane = ep_lane_of(call->number);
    ep_for_each_link (link, mesh) {
        const ep_waybill *waybill = waybill_from(link, call);
        if (!waybill || waybill->bytes <= link->lanes[lane].berth.bytes ||
            !is_alike(waybill, call) || !ep_waybill_is_sound(waybill, mesh->ranks))
            continue;
        mw_status status = ep_link_make_room(link, lane, generous_room(call, mesh, waybill));
        if (status != MW_OK)
            return status;
    }
    return MW_OK;
}

static bool is_in_its_berth(const ep_waybill *waybill, const ep_link *link)
{
    const ep_area *berth = &link->lanes[ep_lane_of(waybill->call)].berth;
    return ep_waybill_is_sound(waybill, link->mesh->ranks) &&
           (waybill->bytes == 0 ||
            (waybill->address == (uintptr_t)berth->base && waybill->bytes <= berth->bytes));
}

static bool either_asks_for_room(const ep_call *call, const ep_link *link)
{
    const ep_waybill *ours = &link->own.lanes[ep_lane_of(call->number)].waybill;
    const ep_waybill *theirs = waybill_from(link, call);
    return theirs && (!theirs->has_landed || (ours->call == call->number && !ours->has_landed));
}

static bool is_overdue(const ep_call *call, const ep_link *link, ep_part *part, int64_t now)
{
    int64_t latest = after_timeouts(call, call->receiving_since, MOST_TIMEOUTS);
    /* Or a rank that fails in mid-call would take with it those that had to wait for it. */
    if (link->heard.pulses != part->pulses && link->heard.held_in < call->number &&
        link->heard.held_in + EP_LANES >= call->number)
        part->deadline = MW_MAX(part->deadline, MW_MIN(after_timeouts(call, now, 1), latest));
    part->pulses = link->heard.pulses;
    if (!part->has_time_for_room && either_asks_for_room(call, link)) {
        part->has_time_for_room = true;
        part->deadline = MW_MAX(part->deadline, now + TIME_FOR_ROOM);
    }
    return now >= part->deadline;
}

/* A rank is taken once its parcel has landed and ours needs us no more, so that we could exit. */
static void judge(ep_state *ep, ep_call *call, ep_link *link, int64_t now)
{
    size_t rank = ep_rank_of(link);
    size_t lane = ep_lane_of(call->number);
    const ep_waybill *waybill = waybill_from(link, call);
    bool has_landed = waybill && waybill->has_landed;
    if (waybill && !is_alike(waybill, call))
        call->parts[rank].verdict = EP_AT_ODDS;
    else if (has_landed && !is_in_its_berth(waybill, link))
        drop(ep, call, rank, "has broken the protocol");
    else if (has_landed && (link->is_gone || link->lanes[lane].parcel.stage == EP_SETTLED))
        call->parts[rank].verdict = EP_TAKEN;
    else if (link->is_gone)
        drop(ep, call, rank, link->incarnation ? "has ended" : "was not at the last meeting");
    else if (!has_landed && link->heard.lanes[lane].closed >= call->number)
        drop(ep, call, rank, "has gone on without it");
    else if (is_overdue(call, link, &call->parts[rank], now))
        drop(ep, call, rank, "has not come in time");
}

/* An error if a parcel that the call needs delivered cannot be, for a reason that will not mend. */
static mw_status check_links(const ep_call *call, ep_mesh *mesh)
{
    ep_for_each_link (link, mesh) {
        size_t rank = ep_rank_of(link);
        if (!call->mask[rank] || call->parts[rank].verdict != EP_AWAITED)
            continue;
        mw_status status = ep_link_take_fault(link, ep_lane_of(call->number));
        if (status != MW_OK)
            return mw_fail(status, "cannot send to rank %zu: %s", rank, link->cause);
    }
    return MW_OK;
}

static mw_status review(ep_state *ep, ep_call *call, int64_t now)
{
    bool has_waited = now - call->receiving_since >= REVIEW_PERIOD;
    call->review_at = now + REVIEW_PERIOD;
    ep_for_each_link (link, ep->mesh) {
        if (has_waited && call->parts[ep_rank_of(link)].verdict == EP_AWAITED)
            ep_link_doubt(link);
    }
    ep_hands_copy(&ep->hands, EP_HOST, call->mask, call->mask_space, call->given.mask,
                  ep->mesh->ranks * sizeof *call->mask);
    return ep_hands_finish(&ep->hands);
}

static void pulse(ep_mesh *mesh, ep_call *call, int64_t now)
{
    call->pulse_at = MW_MAX(next_pulse(call, now), now + MW_MILLISECOND);
    ep_for_each_link (link, mesh) {
        link->own.pulses++;
        link->own.held_in = call->number;
        link->owes_bulletin = true;
    }
}

static bool judge_all(ep_state *ep, ep_call *call, int64_t now)
{
    bool is_decided = true;
    for (size_t rank = 0; rank < ep->mesh->ranks; rank++) {
        ep_part *part = &call->parts[rank];
        if (!call->mask[rank])
            drop(ep, call, rank, "is masked");
        else if (rank == ep->mesh->rank)
            part->verdict = EP_TAKEN;
        else if (part->verdict == EP_AWAITED)
            judge(ep, call, &ep->mesh->links[rank], now);
        is_decided &= part->verdict != EP_AWAITED;
    }
    return is_decided;
}

/* ---- The end -------------------------------------------------------------------------------- */

static const char *describe(ep_shape shape, char text[static 128])
{
    const char *kind = shape.kind == EP_COMBINE        ? "a combine"
                       : shape.kind == EP_DISPATCH_FP8 ? "an FP8 dispatch"
                                                       : "a bfloat16 dispatch";
    snprintf(text, 128, "%s of up to %u tokens, hidden size %u and %u experts", kind,
             shape.max_tokens, shape.hidden, shape.experts);
    return text;
}

static mw_status check_agreement(const ep_call *call, ep_mesh *mesh)
{
    char ours[128];
    char theirs[128];
    ep_for_each_link (link, mesh) {
        if (call->parts[ep_rank_of(link)].verdict == EP_AT_ODDS)
            return mw_fail(
                MW_ERR_MISMATCH, "call %" PRIu64 " is %s here, but %s on rank %zu", call->number,
                describe(call->shape, ours),
                describe(link->heard.lanes[ep_lane_of(call->number)].waybill.shape, theirs),
                ep_rank_of(link));
    }
    return MW_OK;
}

/* Copies the routes out of the berths, so that they cannot change once they have been checked. */
static mw_status open_parcels(ep_state *ep, ep_call *call)
{
    ep_mesh *mesh = ep->mesh;
    size_t lane = ep_lane_of(call->number);
    size_t total = 0;
    ep_for_each_link (link, mesh) {
        ep_part *part = &call->parts[ep_rank_of(link)];
        const ep_waybill *waybill = part->verdict == EP_TAKEN ? waybill_from(link, call) : NULL;
        bool is_sound = waybill && is_alike(waybill, call) && is_in_its_berth(waybill, link);
        part->route_count = is_sound ? waybill->routes : 0;
        total += part->route_count;
    }
    ep_route *routes = ep_scratch_take(&ep->bench.routes, total, sizeof *routes);
    if (!routes)
        return MW_ERR_NO_MEMORY;
    ep_for_each_link (link, mesh) {
        ep_part *part = &call->parts[ep_rank_of(link)];
        const char *berth = link->lanes[lane].berth.base;
        if (part->route_count == 0)
            continue;
        ep_hands_copy(&ep->hands, EP_HOST, routes, EP_AREA, berth,
                      part->route_count * sizeof *routes);
        part->routes = routes;
        part->rows = berth + ep_route_bytes(part->route_count);
        routes += part->route_count;
    }
    return ep_hands_finish(&ep->hands);
}

static void inspect(ep_state *ep, ep_call *call, size_t rank)
{
    const ep_mesh *mesh = ep->mesh;
    const ep_link *link = &mesh->links[rank];
    ep_part *part = &call->parts[rank];
    bool has_dropped_us = rank == mesh->rank
                              ? link->was_dropped
                              : link->heard.lanes[ep_lane_of(call->number)].waybill.has_dropped_you;
    if (!ep_routes_are_sound(part->routes, part->route_count, call->shape, mesh->ranks))
        drop(ep, call, rank, "has broken the protocol");
    else if (call->shape.kind == EP_COMBINE && part->route_count == 0 && has_dropped_us &&
             ep_combine_needs(call, mesh, rank))
        drop(ep, call, rank, "did not take its tokens");
}

static mw_status unpack(ep_state *ep, ep_call *call)
{
    mw_status status = check_agreement(call, ep->mesh);
    if (status == MW_OK)
        status = open_parcels(ep, call);
    if (status != MW_OK)
        return status;
    for (size_t rank = 0; rank < ep->mesh->ranks; rank++) {
        ep_part *part = &call->parts[rank];
        if (part->verdict == EP_TAKEN)
            inspect(ep, call, rank);
        if (part->verdict == EP_TAKEN)
            continue;
        part->route_count = 0;
        if (call->mask[rank])
            ep_hands_copy(&ep->hands, call->mask_space, &call->given.mask[rank], EP_HOST,
                          &(int32_t){0}, sizeof(int32_t));
    }
    status = call->shape.kind == EP_COMBINE ? ep_combine_receive(call, ep->mesh, &ep->bench)
                                            : ep_dispatch_receive(call, ep->mesh, &ep->bench);
    mw_status finished = ep_hands_finish(&ep->hands);
    return finished == MW_OK ? status : finished;
}

void ep_end(ep_state *ep, ep_call *call, mw_status status)
{
    if (status != MW_OK) {
        call->failed_ticket = call->ticket;
        call->failure = status;
        mw_copy_text(call->cause, sizeof call->cause, mw_last_error());
    }
    call->phase = EP_ENDED;
    size_t lane = ep_lane_of(call->number);
    ep_for_each_link (link, ep->mesh) {
        if ((call->given.flags & MW_EP_ZERO_COPY) && !link->desk)
            ep_link_recall(link, lane);
        link->own.lanes[lane].ended = call->number;
        /* Usually our next parcel brings the news in time, and saves a message. */
        link->owes_bulletin |= link->desk || ep->mesh->calls > call->number ||
                               call->parts[ep_rank_of(link)].verdict != EP_TAKEN;
        ep_link_tell(link);
    }
    mw_engine_wake(ep->mesh->engine);
}

void ep_receive(ep_state *ep, ep_call *call)
{
    int64_t now = mw_now();
    bool is_receiving = call->phase == EP_RECEIVING;
    mw_status status = make_room(call, ep->mesh);
    if (status == MW_OK)
        status = check_links(call, ep->mesh);
    if (status == MW_OK && is_receiving && now >= call->review_at)
        status = review(ep, call, now);
    if (status != MW_OK)
        ep_end(ep, call, status);
    else if (is_receiving && judge_all(ep, call, now))
        ep_end(ep, call, unpack(ep, call));
    else if (is_receiving && now >= call->pulse_at)
        pulse(ep->mesh, call, now);
    ep_for_each_link (link, ep->mesh)
        ep_link_tell(link);
}
