#include "transport/rails/messages.h"

#include "base/buckets.h"
#include "base/bytes.h"
#include "base/common.h"

#include <stdlib.h>

uint8_t *rails_reserve(rails_writer *out, size_t count)
{
    if (count > out->capacity - out->used && !out->out_of_memory) {
        size_t capacity = MW_MAX(2 * out->capacity, out->used + count);
        uint8_t *bytes = realloc(out->bytes, capacity);
        out->out_of_memory = !bytes;
        if (bytes) {
            out->bytes = bytes;
            out->capacity = capacity;
        }
    }
    return out->out_of_memory ? NULL : out->bytes + out->used;
}

static void put(rails_writer *out, const void *bytes, size_t count)
{
    uint8_t *room = count > 0 ? rails_reserve(out, count) : NULL;
    if (room) {
        memcpy(room, bytes, count);
        out->used += count;
    }
}

void rails_put32(rails_writer *out, uint32_t value)
{
    put(out, &(uint32_t){htole32(value)}, sizeof value);
}

void rails_put64(rails_writer *out, uint64_t value)
{
    put(out, &(uint64_t){htole64(value)}, sizeof value);
}

void rails_put_bytes(rails_writer *out, const void *bytes, size_t count)
{
    rails_put32(out, (uint32_t)count);
    put(out, bytes, count);
}

static void require(rails_reader *in, bool holds)
{
    if (!holds)
        *in = (rails_reader){.malformed = true};
}

static const uint8_t *get(rails_reader *in, size_t count)
{
    require(in, count <= in->left);
    if (in->malformed || count == 0)
        return NULL;
    in->left -= count;
    in->at += count;
    return in->at - count;
}

uint32_t rails_get32(rails_reader *in)
{
    const uint8_t *bytes = get(in, sizeof(uint32_t));
    return bytes ? mw_load32(bytes) : 0;
}

uint64_t rails_get64(rails_reader *in)
{
    const uint8_t *bytes = get(in, sizeof(uint64_t));
    return bytes ? mw_load64(bytes) : 0;
}

rails_reader rails_get_bytes(rails_reader *in)
{
    size_t count = rails_get32(in);
    const uint8_t *bytes = get(in, count);
    return (rails_reader){bytes, bytes ? count : 0, in->malformed};
}

static uint32_t get_below(rails_reader *in, uint32_t limit)
{
    uint32_t value = rails_get32(in);
    require(in, value < limit);
    return value < limit ? value : 0;
}

static void put_address(rails_writer *out, const mw_nic_address *address)
{
    put(out, address->bytes, sizeof address->bytes);
    rails_put32(out, address->kind);
}

static mw_nic_address get_address(rails_reader *in)
{
    mw_nic_address address = {0};
    const uint8_t *bytes = get(in, sizeof address.bytes);
    if (bytes)
        memcpy(address.bytes, bytes, sizeof address.bytes);
    address.kind = (uint8_t)get_below(in, UINT8_MAX + 1);
    return address;
}

void rails_put_nic(rails_writer *out, const char *name, const mw_nic_state *state)
{
    rails_put_bytes(out, name, strlen(name));
    rails_put32(out, state->address_count);
    for (uint32_t i = 0; i < state->address_count; i++)
        put_address(out, &state->addresses[i]);
}

void rails_get_nic(rails_reader *in, rails_far_nic *nic)
{
    *nic = (rails_far_nic){0};
    rails_reader name = rails_get_bytes(in);
    mw_copy_printable(nic->name, name.at, MW_MIN(name.left, sizeof nic->name - 1));
    nic->state.address_count = get_below(in, MW_MAX_NIC_ADDRESSES + 1);
    for (uint32_t i = 0; i < nic->state.address_count; i++)
        nic->state.addresses[i] = get_address(in);
}

void rails_put_note(rails_writer *out, const rails_note *note)
{
    rails_put32(out, note->serial);
    rails_put32(out, note->initiators_nic);
    rails_put32(out, note->targets_nic);
    rails_put32(out, note->queues);
    put_address(out, &note->address);
    rails_put32(out, (uint32_t)note->status);
    rails_put_bytes(out, note->card.at, note->card.left);
}

void rails_get_note(rails_reader *in, rails_note *note)
{
    note->serial = rails_get32(in);
    note->initiators_nic = get_below(in, MW_MAX_NICS);
    note->targets_nic = get_below(in, MW_MAX_NICS);
    note->queues = get_below(in, MW_MAX_QUEUES + 1);
    note->address = get_address(in);
    note->status = (mw_status)(int32_t)rails_get32(in);
    note->card = rails_get_bytes(in);
    require(in, note->card.left <= sizeof((mw_card *)NULL)->bytes);
}

uint32_t rails_device_at(const char *location, uint64_t serial)
{
    if (strncmp(location, "cpu", 3) == 0)
        return 0;
    return (uint32_t)(strchr(location, ':') ? mw_hash_text(location) : serial) | UINT32_C(1) << 31;
}

void rails_put_grant(rails_writer *out, const rails_grant *grant)
{
    rails_put64(out, grant->start);
    rails_put64(out, grant->end);
    rails_put64(out, grant->serial);
    rails_put32(out, grant->access);
    rails_put32(out, grant->device);
    rails_put32(out, grant->reach.near);
    rails_put32(out, grant->reach.allowed);
    rails_put_bytes(out, grant->cards.at, grant->cards.left);
}

void rails_get_grant(rails_reader *in, unsigned nic_count, rails_grant *grant)
{
    grant->start = rails_get64(in);
    grant->end = rails_get64(in);
    grant->serial = rails_get64(in);
    grant->access = (mw_access)get_below(in, MW_READ_WRITE + 1);
    grant->device = rails_get32(in);
    grant->reach.near = rails_get32(in);
    grant->reach.allowed = rails_get32(in);
    grant->cards = rails_get_bytes(in);
    require(in, grant->start < grant->end && grant->access >= MW_READ_ONLY &&
                    (grant->reach.allowed & ~rails_first(nic_count)) == 0 &&
                    (grant->reach.near & ~grant->reach.allowed) == 0);
    rails_reader cards = grant->cards;
    for (int left = __builtin_popcount(grant->reach.allowed); left > 0; left--)
        rails_get_bytes(&cards);
    require(in, !cards.malformed);
}

rails_reader rails_card_for(rails_reader cards, rails_set allowed, unsigned nic)
{
    for (int before = __builtin_popcount(allowed & rails_first(nic)); before > 0; before--)
        rails_get_bytes(&cards);
    return rails_get_bytes(&cards);
}
