#include "engine/guest.h"

#include "base/error.h"
#include "base/random.h"
#include "base/socket.h"
#include "engine/core.h"
#include "engine/region_listing.h"

#include <stdio.h>
#include <stdlib.h>

void mw_guests_init(mw_guests *guests)
{
    mw_buckets_init(&guests->by_ticket);
    mw_buckets_init(&guests->by_origin);
    for (int state = 0; state < MW_GUEST_STATES; state++)
        mw_list_init(&guests->by_state[state]);
}

static mw_guest *find_guest(mw_guests *guests, uint64_t ticket)
{
    mw_list *chain = mw_bucket(&guests->by_ticket, ticket);
    mw_list_for_each (node, chain) {
        mw_guest *guest = mw_container_of(node, mw_guest, by_ticket);
        if (guest->ticket == ticket)
            return guest;
    }
    return NULL;
}

static void retire_visit(const mw_transport *transport, mw_visit *visit)
{
    if (visit->served)
        transport->ops.retire(visit->served);
    visit->served = NULL;
}

/* Afterwards nothing that the guest has sent so far can land. */
static void retire(mw_guest *guest)
{
    for (unsigned i = 0; i < guest->core->transport_count; i++)
        retire_visit(&guest->core->transports[i], &guest->visits[i]);
    mw_channel_close(guest->channel);
    guest->channel = NULL;
}

static void free_guest(mw_guest *guest)
{
    retire(guest);
    guest->core->guests.counts[guest->state]--;
    mw_list_remove(&guest->by_state);
    mw_list_remove(&guest->by_ticket);
    mw_list_remove(&guest->by_origin);
    free(guest);
}

static void change_state(mw_guest *guest, mw_guest_state state)
{
    mw_guests *guests = &guest->core->guests;
    retire(guest);
    if (state != MW_GUEST_PRESENT && guests->counts[state] == MW_MAX_ABSENT_GUESTS)
        free_guest(mw_container_of(guests->by_state[state].next, mw_guest, by_state));
    guests->counts[guest->state]--;
    guests->counts[state]++;
    guest->state = state;
    mw_list_move(&guests->by_state[state], &guest->by_state);
}

void mw_guests_close(mw_core *core)
{
    for (int state = 0; state < MW_GUEST_STATES; state++) {
        mw_list_for_each (node, &core->guests.by_state[state])
            free_guest(mw_container_of(node, mw_guest, by_state));
    }
}

static void note_expelled(mw_expulsion *expelled, const mw_guest *guest)
{
    const mw_guest **guests = realloc(expelled->guests, (expelled->count + 1) * sizeof(mw_guest *));
    expelled->out_of_memory |= !guests;
    if (guests) {
        guests[expelled->count++] = guest;
        expelled->guests = guests;
    }
}

void mw_guests_expel(mw_core *core, const char *name, uint64_t incarnation, mw_expulsion *expelled)
{
    for (int state = MW_GUEST_STATES - 1; state >= 0; state--) {
        mw_list_for_each (node, &core->guests.by_state[state]) {
            mw_guest *guest = mw_container_of(node, mw_guest, by_state);
            if (guest == core->guests.of_mooncake ||
                (guest->incarnation != incarnation && strcmp(guest->name, name) != 0))
                continue;
            note_expelled(expelled, guest);
            if (state != MW_GUEST_EXPELLED)
                change_state(guest, MW_GUEST_EXPELLED);
        }
    }
}

mw_status mw_guests_await_departure(mw_core *core, const mw_expulsion *expelled, int64_t deadline)
{
    mw_status status = expelled->out_of_memory ? mw_fail_no_memory("a list of peers") : MW_OK;
    for (unsigned i = 0; i < core->transport_count; i++) {
        const mw_transport *transport = &core->transports[i];
        for (size_t j = 0; transport->ops.drain_visit && j < expelled->count && status == MW_OK;
             j++)
            status = transport->ops.drain_visit(transport->state, &expelled->guests[j]->visits[i],
                                                deadline);
    }
    return status;
}

/* ---- Requests ------------------------------------------------------------------------------- */

/* A notification whose answer was lost comes again under the same sequence number. */
static mw_status deliver_once(mw_guest *guest, const mw_message *request)
{
    mw_notification notification = {.sender = guest->name};
    if (!mw_notification_decode(request, &notification))
        return MW_ERR_PROTOCOL;
    if (request->sequence > guest->newest_notification) {
        uint64_t advance = request->sequence - guest->newest_notification;
        guest->delivered = advance < MW_REQUEST_WINDOW ? guest->delivered << advance : 0;
        guest->newest_notification = request->sequence;
    }
    uint64_t age = guest->newest_notification - request->sequence;
    if (age >= MW_REQUEST_WINDOW)
        return MW_ERR_PROTOCOL;
    uint64_t bit = UINT64_C(1) << age;
    if (guest->delivered & bit)
        return MW_OK;
    mw_status status = mw_inbox_deliver(guest->core, &notification);
    if (status == MW_OK) {
        guest->delivered |= bit;
        guest->notifications++;
    }
    return status;
}

static void on_broken(mw_channel *channel, mw_status status, const char *cause)
{
    (void)status;
    mw_guest *guest = channel->owner;
    mw_core_log(guest->core, MW_LOG_DEBUG, "%s left: %s", guest->name, cause);
    change_state(guest, MW_GUEST_DEPARTED);
}

static void on_request(mw_channel *channel, const mw_message *request)
{
    mw_guest *guest = channel->owner;
    if (request->type != MW_MESSAGE_REQUEST) {
        on_broken(channel, MW_ERR_PROTOCOL, "it sent a message out of turn");
        return;
    }
    mw_message answer = {.type = MW_MESSAGE_ANSWER, .sequence = request->sequence};
    uint8_t *records = NULL;
    if (request->checksum != 0 && request->checksum != mw_message_checksum(request))
        answer.status = MW_ERR_CHECKSUM;
    else if (request->verb == MW_VERB_NOTIFY)
        answer.status = deliver_once(guest, request);
    else if (request->verb == MW_VERB_REGIONS)
        answer.status =
            mw_regions_list(&guest->core->regions, request, &records, &answer.payload_bytes);
    else if (request->verb != MW_VERB_PING)
        answer.status = MW_ERR_UNSUPPORTED;
    answer.payload = records;
    answer.checksum = request->checksum != 0 ? mw_message_checksum(&answer) : 0;
    mw_channel_send(channel, &answer);
    free(records);
}

/* ---- Greetings ------------------------------------------------------------------------------ */

static mw_list *origin_chain(mw_core *core, const mw_message *hello)
{
    return mw_bucket(&core->guests.by_origin, hello->incarnation ^ hello->opened_as);
}

/* Not by ticket: a peer that closed us and opened us again has none, but may have old writes in
 * the network all the same. */
static mw_guest *find_by_origin(mw_core *core, const mw_message *hello)
{
    mw_list *chain = origin_chain(core, hello);
    mw_list_for_each (node, chain) {
        mw_guest *guest = mw_container_of(node, mw_guest, by_origin);
        if (guest->incarnation == hello->incarnation && guest->opened_as == hello->opened_as)
            return guest;
    }
    return NULL;
}

static void begin_session(mw_guest *guest)
{
    guest->ticket = mw_random_id();
    guest->newest_notification = guest->delivered = 0;
    mw_list_move(mw_bucket(&guest->core->guests.by_ticket, guest->ticket), &guest->by_ticket);
}

static mw_guest *create_guest(mw_core *core, const mw_message *hello)
{
    mw_guest *guest = calloc(1, sizeof *guest + core->transport_count * sizeof(mw_visit));
    if (!guest)
        return NULL;
    guest->core = core;
    guest->incarnation = hello->incarnation;
    guest->opened_as = hello->opened_as;
    mw_copy_text(guest->name, sizeof guest->name, hello->text);
    for (unsigned i = 0; i < core->transport_count; i++)
        guest->visits[i].guest = guest;
    mw_list_init(&guest->by_ticket);
    mw_list_append(origin_chain(core, hello), &guest->by_origin);
    mw_list_append(&core->guests.by_state[MW_GUEST_PRESENT], &guest->by_state);
    core->guests.counts[MW_GUEST_PRESENT]++;
    return guest;
}

mw_guest *mw_guests_of_mooncake(mw_core *core)
{
    /* No greeting can name it, since none may lack an incarnation. */
    if (!core->guests.of_mooncake)
        core->guests.of_mooncake = create_guest(core, &(mw_message){.text = MW_MOONCAKE_GUEST});
    return core->guests.of_mooncake;
}

/* The guest that stands for Mooncake's nodes comes without asking, and has limits of its own. */
static size_t peers_served(const mw_guests *guests)
{
    return guests->counts[MW_GUEST_PRESENT] - (guests->of_mooncake != NULL);
}

static void send_welcome(mw_guest *guest, bool resumed)
{
    const mw_core *core = guest->core;
    mw_message welcome = {
        .type = MW_MESSAGE_WELCOME,
        .flags = resumed ? MW_WELCOME_RESUMED : 0,
        .features = MW_WIRE_FEATURES,
        .incarnation = core->incarnation,
        .ticket = guest->ticket,
        .uptime = (uint64_t)(mw_now() - core->started_at),
    };
    mw_copy_text(welcome.text, sizeof welcome.text, core->name);
    for (unsigned i = 0; i < core->transport_count; i++) {
        size_t used = strlen(welcome.transports);
        const char *name = mw_transport_name_for(&core->transports[i].ops, false);
        if (name)
            snprintf(welcome.transports + used, sizeof welcome.transports - used, "%s%s%s",
                     used > 0 ? "," : "", core->transports[i].is_understudy ? "+" : "", name);
    }
    mw_channel_send(guest->channel, &welcome);
}

mw_status mw_guests_welcome(mw_core *core, mw_channel *channel, const mw_message *hello)
{
    static const mw_channel_handler handler = {.message = on_request,
                                               .broken = on_broken,
                                               .max_body_bytes = MW_MAX_BODY_BYTES,
                                               .lockstep = true};
    if (hello->incarnation == 0)
        return mw_fail(MW_ERR_PROTOCOL, "the greeting has no incarnation");
    mw_guest *guest = find_by_origin(core, hello);
    if (guest && hello->epoch <= guest->epoch)
        return mw_fail(MW_ERR_UNREACHABLE, "a newer connection has replaced this one");
    bool expelled = guest && guest->state == MW_GUEST_EXPELLED;
    if (expelled && !(hello->flags & MW_HELLO_REOPENING))
        return mw_fail(MW_ERR_DISCONNECTED, "it disconnected us; open it again to go on");
    bool present = guest && guest->state == MW_GUEST_PRESENT;
    if (!present && peers_served(&core->guests) >= MW_MAX_PEERS)
        return mw_fail(MW_ERR_LIMIT, "it already serves %d peers", MW_MAX_PEERS);

    bool resumed = guest && !expelled && guest->ticket == hello->ticket;
    if (guest)
        change_state(guest, MW_GUEST_PRESENT); /* retires the old connections before we answer */
    else
        guest = create_guest(core, hello);
    if (!guest)
        return mw_fail(MW_ERR_NO_MEMORY, "it is out of memory");
    if (!resumed)
        begin_session(guest);
    guest->epoch = hello->epoch;
    guest->connects++;
    guest->channel = channel;
    channel->handler = &handler;
    channel->owner = guest;
    send_welcome(guest, resumed);
    return MW_OK;
}

mw_status mw_guests_join(mw_core *core, mw_channel *channel, const mw_message *join)
{
    mw_guest *guest = find_guest(&core->guests, join->ticket);
    if (!guest || guest->state != MW_GUEST_PRESENT || guest->epoch != join->epoch)
        return mw_fail(MW_ERR_UNREACHABLE, "the session has ended");
    int index = mw_transport_index(core, join->transports);
    if (index < 0 || !mw_transport_name_for(&core->transports[index].ops, false) ||
        join->stream >= MW_MAX_STREAMS)
        return mw_fail(MW_ERR_PROTOCOL, "it has no such transport or stream");

    mw_channel_send(channel, &(mw_message){.type = MW_MESSAGE_JOINED});
    if (!mw_channel_flushed(channel))
        return mw_fail(MW_ERR_UNREACHABLE, "the connection broke");
    const mw_transport *transport = &core->transports[index];
    mw_visit *visit = &guest->visits[index];
    visit->used = true;
    if (transport->ops.connect)
        retire_visit(transport, visit);
    if (transport->ops.accept(transport->state, visit, &visit->served, join->stream,
                              mw_channel_detach(channel)) != MW_OK)
        mw_core_log(core, MW_LOG_WARNING, "cannot serve %s: %s", guest->name, mw_last_error());
    return MW_OK;
}

uint32_t mw_visit_admit(mw_visit *visit, mw_op op, const mw_entry *spans, uint32_t count,
                        int8_t *verdicts)
{
    return mw_regions_admit(&visit->guest->core->regions, op, spans, count, verdicts);
}

void mw_visit_count(mw_visit *visit, mw_op op, uint64_t bytes, uint32_t spans, uint32_t refused)
{
    atomic_fetch_add_explicit(op == MW_READ ? &visit->bytes_read : &visit->bytes_written, bytes,
                              memory_order_relaxed);
    atomic_fetch_add(&visit->spans, spans - refused); /* also orders the data before the ring */
    if (op == MW_WRITE)
        mw_bell_ring(visit->guest->core->write_arrived);
    if (refused > 0)
        atomic_fetch_add_explicit(&visit->spans_refused, refused, memory_order_relaxed);
}
