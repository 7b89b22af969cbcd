#include "engine/mooncake/hosting.h"

#include "base/error.h"
#include "base/socket.h"
#include "engine/core.h"
#include "engine/region_listing.h"

#include <stdlib.h>

char *mw_hosting_describe(mw_core *core, bool with_buffers)
{
    mw_descriptor ours = {.incarnation = core->incarnation,
                          .data_port = atomic_load(&core->listener.data_port)};
    mw_copy_text(ours.name, sizeof ours.name, core->name);
    /* Only Mooncake's nodes look at them, so without a data port they stay private. */
    if (with_buffers && ours.data_port != 0 &&
        !mw_regions_snapshot(&core->regions, &ours.regions, &ours.region_count))
        return NULL;
    char *json = mw_descriptor_encode(&ours);
    free(ours.regions);
    return json;
}

static mw_status send_descriptor(mw_core *core, mw_channel *channel, const mw_frame *request)
{
    bool from_moonwire = request->bytes == strlen(MW_METADATA_REQUEST) &&
                         memcmp(request->json, MW_METADATA_REQUEST, request->bytes) == 0;
    if (!from_moonwire)
        mw_listener_open_data_port(core);
    char *json = mw_hosting_describe(core, !from_moonwire);
    if (!json)
        return mw_fail_no_memory("our descriptor");
    mw_channel_send_frame(channel, MW_FRAME_METADATA, json);
    free(json);
    return MW_OK;
}

static mw_status take_notification(mw_core *core, mw_channel *channel, const mw_frame *request)
{
    uint8_t *payload = NULL;
    mw_message message = {0};
    mw_status status = mw_notify_decode(request, &payload, &message.payload_bytes);
    if (status != MW_OK)
        return status;
    message.payload = payload;
    mw_notification notification = {.sender = MW_MOONCAKE_GUEST};
    mw_notification_decode(&message, &notification);
    bool queued = mw_inbox_deliver(core, &notification) == MW_OK;
    free(payload);
    mw_guest *guest = mw_guests_of_mooncake(core);
    if (guest)
        guest->notifications += queued;
    mw_channel_send_frame(channel, MW_FRAME_NOTIFY,
                          queued ? MW_NOTIFY_ACCEPTED : MW_NOTIFY_REFUSED);
    return MW_OK;
}

mw_status mw_hosting_answer(mw_core *core, mw_channel *channel, const mw_frame *request)
{
    if (!mw_frame_is_json(request))
        return mw_fail(MW_ERR_PROTOCOL, "its handshake is not JSON");
    switch (request->type) {
    case MW_FRAME_METADATA:
        return send_descriptor(core, channel, request);
    case MW_FRAME_NOTIFY:
        return take_notification(core, channel, request);
    case MW_FRAME_PROBE:
        mw_channel_send_frame(channel, MW_FRAME_PROBE, MW_PROBE_REPLY);
        return MW_OK;
    case MW_FRAME_CONNECTION:
        mw_channel_send_frame(channel, MW_FRAME_CONNECTION, MW_CONNECTION_REFUSED);
        return MW_OK;
    default:
        return mw_fail(MW_ERR_PROTOCOL, "its handshake has the unknown type %u", request->type);
    }
}

void mw_hosting_accept(mw_core *core, int fd)
{
    int index = mw_transport_for_mooncake(core, "tcp");
    mw_guest *guest = mw_guests_of_mooncake(core);
    if (!guest) {
        mw_socket_abort(fd);
        return;
    }
    const mw_transport *transport = &core->transports[index];
    mw_visit *visit = &guest->visits[index];
    visit->used = true;
    guest->connects++;
    if (transport->ops.accept(transport->state, visit, &visit->served, 0, fd) != MW_OK)
        mw_core_log(core, MW_LOG_WARNING, "cannot serve a Mooncake peer: %s", mw_last_error());
}
