/* Segments and jetties as peers see them: named fields, since the structs differ between releases,
 * and then whatever a bonded device has put behind the struct, which travels whole. */
#include "base/bytes.h"
#include "transport/ub/urma/ub.h"

enum {
    EID = 0,
    UASID = 16,
    ID = 20, /* the jetty's, or the segment's token id */
    TOKEN = 24,
    FLAGS = 28,
    ADDRESS = 32, /* or the jetty's kind of transport */
    LENGTH = 40,
    TAIL_BYTES = 48,
    HEAD_BYTES = 52,
};

#define CARD_BYTES sizeof((mw_card *)NULL)->bytes

typedef struct fields {
    urma_eid_t eid;
    uint32_t uasid, id, token, flags;
    uint64_t address, length;
    const void *tail;
    size_t tail_bytes;
} fields;

static bool put(mw_card *card, const fields *from)
{
    if (HEAD_BYTES + from->tail_bytes > CARD_BYTES - card->size)
        return false;
    uint8_t *at = card->bytes + card->size;
    memcpy(at + EID, from->eid.raw, URMA_EID_SIZE);
    mw_store32(at + UASID, from->uasid);
    mw_store32(at + ID, from->id);
    mw_store32(at + TOKEN, from->token);
    mw_store32(at + FLAGS, from->flags);
    mw_store64(at + ADDRESS, from->address);
    mw_store64(at + LENGTH, from->length);
    mw_store32(at + TAIL_BYTES, (uint32_t)from->tail_bytes);
    memcpy(at + HEAD_BYTES, from->tail, from->tail_bytes);
    card->size += (uint32_t)(HEAD_BYTES + from->tail_bytes);
    return true;
}

static bool get(const uint8_t *at, size_t left, fields *into)
{
    if (left < HEAD_BYTES || mw_load32(at + TAIL_BYTES) > MW_MIN(left - HEAD_BYTES, CARD_BYTES))
        return false;
    *into = (fields){.uasid = mw_load32(at + UASID),
                     .id = mw_load32(at + ID),
                     .token = mw_load32(at + TOKEN),
                     .flags = mw_load32(at + FLAGS),
                     .address = mw_load64(at + ADDRESS),
                     .length = mw_load64(at + LENGTH),
                     .tail = at + HEAD_BYTES,
                     .tail_bytes = mw_load32(at + TAIL_BYTES)};
    memcpy(into->eid.raw, at + EID, URMA_EID_SIZE);
    return true;
}

static bool put_segment(mw_card *card, const urma_seg_t *segment, size_t bytes, urma_token_t token)
{
    return put(card, &(fields){segment->ubva.eid, segment->ubva.uasid, segment->token_id,
                               token.token, segment->attr.value, segment->ubva.va, segment->len,
                               segment + 1, bytes - sizeof *segment});
}

static bool put_jetty(mw_card *card, const ub_nic *nic, const urma_rjetty_t *jetty, size_t bytes)
{
    return put(card, &(fields){jetty->jetty_id.eid, jetty->jetty_id.uasid, jetty->jetty_id.id,
                               nic->token.token, jetty->flag.value, nic->transport, 0, jetty + 1,
                               bytes - sizeof *jetty});
}

#ifdef UB_HAS_BLOBS

bool ub_put_segment(mw_card *card, urma_target_seg_t *segment, urma_token_t token)
{
    urma_seg_t *blob = NULL;
    uint32_t bytes = 0;
    if (urma_get_seg_ctx(segment, &blob, &bytes) != URMA_SUCCESS)
        return false;
    bool fits = put_segment(card, blob, bytes, token);
    urma_put_seg_ctx(blob);
    return fits;
}

bool ub_put_jetty(mw_card *card, const ub_nic *nic, urma_jetty_t *jetty)
{
    urma_rjetty_t *blob = NULL;
    uint32_t bytes = 0;
    if (urma_get_rjetty(jetty, &blob, &bytes) != URMA_SUCCESS)
        return false;
    bool fits = put_jetty(card, nic, blob, bytes);
    urma_put_rjetty(blob);
    return fits;
}

#else

bool ub_put_segment(mw_card *card, urma_target_seg_t *segment, urma_token_t token)
{
    return put_segment(card, &segment->seg, sizeof segment->seg, token);
}

bool ub_put_jetty(mw_card *card, const ub_nic *nic, urma_jetty_t *jetty)
{
    urma_rjetty_t remote = {.jetty_id = jetty->jetty_id,
                            .flag.bs.token_policy = URMA_TOKEN_PLAIN_TEXT};
    return put_jetty(card, nic, &remote, sizeof remote);
}

#endif

urma_target_seg_t *ub_import_segment(const ub_nic *nic, const uint8_t *card, size_t size)
{
    fields theirs;
    if (!get(card, size, &theirs))
        return NULL;
    struct {
        urma_seg_t segment;
        uint8_t tail[CARD_BYTES];
    } blob = {{.ubva = {theirs.eid, theirs.uasid, theirs.address},
               .len = theirs.length,
               .attr.value = theirs.flags,
               .token_id = theirs.id}};
    memcpy(blob.tail, theirs.tail, theirs.tail_bytes);
    urma_import_seg_flag_t flag = {
        .bs = {.access = blob.segment.attr.bs.access, .mapping = URMA_SEG_NOMAP}};
    return urma_import_seg(nic->context, &blob.segment, &(urma_token_t){theirs.token}, 0, flag);
}

mw_status ub_import_jetty(const ub_nic *nic, const mw_card *card, size_t *offset,
                          urma_target_jetty_t **imported)
{
    fields theirs;
    if (!get(card->bytes + *offset, card->size - *offset, &theirs))
        return fabric_fail(nic, MW_ERR_PROTOCOL, "its card is malformed");
    if (theirs.address != nic->transport)
        return fabric_fail(nic, MW_ERR_UNSUPPORTED,
                           "give both ends the same MOONWIRE_UB_TRANSPORT");
    *offset += HEAD_BYTES + theirs.tail_bytes;
    struct {
        urma_rjetty_t jetty;
        uint8_t tail[CARD_BYTES];
    } blob = {{.jetty_id = {theirs.eid, theirs.uasid, theirs.id},
               .trans_mode = URMA_TM_RC,
               .type = URMA_JETTY,
               .flag.value = theirs.flags,
               .tp_type = nic->transport}};
    memcpy(blob.tail, theirs.tail, theirs.tail_bytes);
    *imported = urma_import_jetty(nic->context, &blob.jetty, &(urma_token_t){theirs.token});
    return ub_check(nic, *imported, "urma_import_jetty");
}
