#include "engine/plugins.h"

#include "base/error.h"
#include "engine/core.h"
#include "engine/guest.h"
#include "engine/mooncake/visiting.h"
#include "engine/peer.h"
#include "engine/queue.h"
#include "engine/routing.h"

#include <stdio.h>
#include <stdlib.h>

static int64_t number_setting(const mw_core *core, const char *name)
{
    return mw_settings_number(&core->settings, name);
}

static const char *text_setting(const mw_core *core, const char *name)
{
    return mw_settings_text(&core->settings, name);
}

static bool is_closing(const mw_core *core)
{
    return atomic_load(&core->closing);
}

static void explain(const char *message)
{
    mw_set_error("%s", message);
}

static mw_status offload(mw_core *core, void (*job)(void *argument), void *argument)
{
    return mw_workers_run(&core->workers, job, argument);
}

static bool derive(const mw_core *core, void *bytes, size_t count)
{
    uint8_t hash[MW_PROOF_BYTES];
    if (!core->secret)
        return true;
    bool made = mw_secret_prove(core->secret, "moonwire transport", bytes, count, hash);
    if (made)
        memcpy(bytes, hash, MW_MIN(count, sizeof hash));
    return made;
}

static const char *peer_name(const mw_route *route)
{
    return route->peer->name;
}

static size_t list_places(mw_place *places, size_t most)
{
    size_t count = 0;
    for (const mw_device_ops *const *device = mw_builtin_devices; *device; device++) {
        if ((*device)->list_places)
            count += (*device)->list_places(places + count, most - count);
    }
    return count;
}

static const mw_transport_host host = {
    .size = sizeof host,
    .number_setting = number_setting,
    .text_setting = text_setting,
    .is_closing = is_closing,
    .explain = explain,
    .offload = offload,
    .dial = mw_route_dial,
    .backlog = mw_route_backlog,
    .take = mw_route_take,
    .finish = mw_route_finish,
    .give_back = mw_route_give_back,
    .ready = mw_route_ready,
    .fail = mw_route_fail,
    .admit = mw_visit_admit,
    .count = mw_visit_count,
    .relearn = mw_route_relearn,
    .derive = derive,
    .decline = mw_route_decline,
    .peer_name = peer_name,
    .list_places = list_places,
    .want_handshake = mw_route_want_handshake,
};

const char *mw_transport_obstacle(const mw_transport_ops *ops)
{
    if (ops->version != MW_TRANSPORT_VERSION)
        return "it was built for another version of Moonwire";
    return ops->obstacle ? ops->obstacle() : NULL;
}

mw_status mw_transport_open(mw_core *core, const mw_transport_ops *ops)
{
    const char *obstacle = mw_transport_obstacle(ops);
    if (obstacle)
        return mw_fail(MW_ERR_UNSUPPORTED, "transport %s cannot be used: %s", ops->name, obstacle);
    if (core->transport_count == MW_MAX_TRANSPORTS)
        return mw_fail(MW_ERR_LIMIT, "an engine has at most %d transports", MW_MAX_TRANSPORTS);
    mw_transport transport = {0};
    memcpy(&transport.ops, ops, MW_MIN(ops->size, sizeof *ops));
    mw_status status = ops->open(&host, core, &transport.state);
    if (status != MW_OK)
        return mw_fail(status, "cannot start transport %s: %s", ops->name, mw_last_error());

    core->has_nics |= transport.ops.uses_nics;
    if (transport.ops.arrival_bell)
        core->write_arrived = transport.ops.arrival_bell(transport.state);
    unsigned place = core->transport_count++;
    for (; place > 0 && core->transports[place - 1].ops.rank < ops->rank; place--)
        core->transports[place] = core->transports[place - 1];
    core->transports[place] = transport;
    return MW_OK;
}

static mw_status open_by_name(mw_core *core, const char *name)
{
    if (mw_transport_index(core, name) >= 0)
        return MW_OK;
    for (const mw_transport_ops *const *ops = mw_builtin_transports; *ops; ops++) {
        if (strcmp((*ops)->name, name) == 0)
            return mw_transport_open(core, *ops);
    }
    return mw_fail(MW_ERR_UNSUPPORTED,
                   "there is no transport \"%s\"; `moonwire --list-transports` shows them", name);
}

static mw_status open_each_named(mw_core *core, const char *list)
{
    for (;; list++) {
        char name[33];
        size_t length = strcspn(list, ",");
        mw_copy_text(name, MW_MIN(length + 1, sizeof name), list);
        mw_status status = open_by_name(core, name);
        list += length;
        if (status != MW_OK || !*list)
            return status;
    }
}

static bool serves_mooncake(const mw_transport_ops *ops, const char *protocol)
{
    return ops->size > offsetof(mw_transport_ops, learn) && ops->mooncake_protocol &&
           strcmp(ops->mooncake_protocol, protocol) == 0;
}

mw_status mw_transports_open(mw_core *core, const char *protocol, bool with_nics)
{
    if (core->settings.force_tcp && strcmp(protocol, "auto") != 0 && strcmp(protocol, "tcp") != 0)
        return mw_fail(MW_ERR_INVALID,
                       "transport \"%.32s\" was asked for, but MOONWIRE_FORCE_TCP or MC_FORCE_TCP "
                       "is set",
                       protocol);
    if (core->settings.force_tcp)
        protocol = "tcp";
    core->one_transport = strcmp(protocol, "auto") != 0;
    mw_status named = core->one_transport ? open_each_named(core, protocol) : MW_OK;
    if (named != MW_OK)
        return named;

    for (const mw_transport_ops *const *ops = mw_builtin_transports; *ops; ops++) {
        /* Asking for TCP includes Mooncake's way of using it. */
        bool included = serves_mooncake(*ops, "tcp") && mw_transport_index(core, "tcp") >= 0;
        if (core->one_transport && (!included || mw_transport_index(core, (*ops)->name) >= 0))
            continue;
        if ((*ops)->uses_nics && !with_nics)
            continue;
        mw_status status = mw_transport_open(core, *ops);
        if (status != MW_OK && status != MW_ERR_UNSUPPORTED)
            return status;
        if (status != MW_OK)
            mw_core_log(core, MW_LOG_INFO, "%s", mw_last_error());
        if (status != MW_OK && (*ops)->uses_nics && !mw_transport_obstacle(*ops))
            mw_copy_text(core->nic_trouble, sizeof core->nic_trouble, mw_last_error());
    }
    if (*core->nic_trouble && !core->has_nics && !core->mooncake_rules)
        mw_core_log(core, MW_LOG_WARNING, "%s; other machines are reached over TCP",
                    core->nic_trouble);
    return MW_OK;
}

void mw_transports_close(mw_core *core)
{
    for (unsigned i = 0; i < core->transport_count; i++)
        core->transports[i].ops.close(core->transports[i].state);
}

int mw_transport_index(const mw_core *core, const char *name)
{
    for (unsigned i = 0; i < core->transport_count; i++) {
        if (strcmp(core->transports[i].ops.name, name) == 0)
            return (int)i;
    }
    return -1;
}

int mw_transport_for_mooncake(const mw_core *core, const char *protocol)
{
    for (unsigned i = 0; i < core->transport_count; i++) {
        if (serves_mooncake(&core->transports[i].ops, protocol))
            return (int)i;
    }
    return -1;
}

mw_status mw_location_index(const char *location, int *index)
{
    const char *colon = strchr(location, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    if (colon && (digits == 0 || digits > 4 || colon[1 + digits] != '\0'))
        return mw_fail(MW_ERR_INVALID, "bad location \"%.32s\"; write it like cpu:0", location);
    *index = colon ? (int)strtol(colon + 1, NULL, 10) : -1;
    return MW_OK;
}

static mw_status identify_as(const char *location, mw_memory *memory)
{
    mw_status status = mw_location_index(location, &memory->index);
    if (status != MW_OK)
        return status;
    size_t name_length = strcspn(location, ":");
    for (const mw_device_ops *const *device = mw_builtin_devices; *device; device++) {
        if (strlen((*device)->name) != name_length ||
            strncmp((*device)->name, location, name_length) != 0)
            continue;
        memory->device = *device;
        const char *objection = (*device)->identify(memory);
        return objection ? mw_fail(MW_ERR_INVALID, "%s", objection) : MW_OK;
    }
    return mw_fail(MW_ERR_UNSUPPORTED,
                   "there is no device for location \"%.32s\"; `moonwire info` lists the devices",
                   location);
}

mw_status mw_devices_identify(const char *location, mw_memory *memory)
{
    memory->index = -1;
    if (location && *location && strcmp(location, "*") != 0)
        return identify_as(location, memory);

    const char *objection = "no device claims it";
    mw_memory best = {0};
    for (const mw_device_ops *const *device = mw_builtin_devices; *device; device++) {
        if (best.device && best.device->rank >= (*device)->rank)
            continue;
        mw_memory candidate = *memory;
        candidate.device = *device;
        objection = (*device)->identify(&candidate);
        if (!objection)
            best = candidate;
    }
    if (!best.device)
        return mw_fail(MW_ERR_INVALID, "%s", objection);
    *memory = best;
    return MW_OK;
}

void mw_memory_location(const mw_memory *memory, char location[MW_LABEL_SIZE])
{
    if (memory->index < 0)
        mw_copy_text(location, MW_LABEL_SIZE, memory->device->name);
    else
        snprintf(location, MW_LABEL_SIZE, "%.10s:%d", memory->device->name, memory->index % 10000);
}
