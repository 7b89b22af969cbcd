#include "base/json.h"
#include "transport/rdma/mooncake.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { GID_TEXT_BYTES = 3 * 16 - 1 };

json_t *rdma_gid_to_json(const uint8_t gid[16])
{
    char text[GID_TEXT_BYTES + 2];
    for (size_t i = 0; i < 16; i++)
        snprintf(text + 3 * i, 4, "%02x:", gid[i]);
    return json_stringn(text, GID_TEXT_BYTES);
}

bool rdma_address_from(const json_t *gid, uint32_t lid, mw_nic_address *address)
{
    if (json_string_length(gid) != GID_TEXT_BYTES)
        return false;
    *address = (mw_nic_address){0};
    for (size_t i = 0; i < sizeof address->bytes; i++) {
        const char *digits = json_string_value(gid) + 3 * i;
        if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]))
            return false;
        address->bytes[i] = (uint8_t)strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    }
    address->kind = (uint8_t)(lid != 0 ? RDMA_INFINIBAND : rdma_roce_kind(address->bytes));
    return true;
}

static void copy_member(char *to, size_t size, const json_t *object, const char *name)
{
    const json_t *text = json_object_get(object, name);
    mw_copy_printable(to, (const uint8_t *)json_string_value(text),
                      MW_MIN(json_string_length(text), size - 1));
}

/* Mooncake negotiates nothing: its sequence numbers start at 0, and each end assumes the MTU. */
bool rdma_handshake_decode(const char *json, size_t bytes, rdma_handshake *handshake)
{
    json_t *root = mw_json_parse(json, bytes, 0, NULL);
    const json_t *queues = json_object_get(root, "qp_num");
    *handshake = (rdma_handshake){.card = {.mtu = RDMA_MOST_MTU, .reads = RDMA_MOST_READS}};
    rdma_card *card = &handshake->card;
    copy_member(handshake->sender, sizeof handshake->sender, root, "local_nic_path");
    copy_member(handshake->receiver, sizeof handshake->receiver, root, "peer_nic_path");
    copy_member(handshake->refusal, sizeof handshake->refusal, root, "reply_msg");
    card->lid = (uint16_t)json_integer_value(json_object_get(root, "local_lid"));
    mw_nic_address address;
    handshake->has_address = rdma_address_from(json_object_get(root, "local_gid"), 0, &address);
    if (handshake->has_address)
        memcpy(card->gid, address.bytes, sizeof card->gid);
    bool fits = json_is_object(root) && json_array_size(queues) <= MW_MAX_QUEUES;
    for (; fits && card->queue_count < json_array_size(queues); card->queue_count++)
        card->queues[card->queue_count].number =
            (uint32_t)json_integer_value(json_array_get(queues, card->queue_count));
    json_decref(root);
    return fits;
}

/* Leaving "ready_ack" out spares both ends a third message. */
char *rdma_handshake_encode(const rdma_handshake *handshake)
{
    json_t *queues = json_array();
    for (uint32_t i = 0; i < handshake->card.queue_count; i++)
        json_array_append_new(queues, json_integer(handshake->card.queues[i].number));
    return mw_json_text(json_pack("{s:s, s:s, s:o, s:o, s:i, s:s}", "local_nic_path",
                                  handshake->sender, "peer_nic_path", handshake->receiver, "qp_num",
                                  queues, "local_gid", rdma_gid_to_json(handshake->card.gid),
                                  "local_lid", (int)handshake->card.lid, "reply_msg",
                                  handshake->refusal),
                        JSON_COMPACT);
}
