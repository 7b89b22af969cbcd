#include "group/founder_card.h"

#include "base/error.h"
#include "base/json.h"

#define CARD_FORMAT "{si sI si si so si ss}"

char *mw_founder_card_encode(const mw_founder_card *card)
{
    return mw_json_text(json_pack(CARD_FORMAT, "format", MW_GROUP_FORMAT, "identity",
                                  (json_int_t)card->identity, "ranks", card->ranks, "capacity",
                                  card->capacity, "seat", mw_seat_encode(&card->seat), "verdict",
                                  card->verdict, "cause", card->cause),
                        JSON_COMPACT);
}

static mw_status decode(json_t *object, mw_founder_card *card)
{
    int format = 0;
    int verdict = 0;
    json_int_t identity = 0;
    json_t *seat = NULL;
    const char *cause = NULL;
    if (json_unpack(object, CARD_FORMAT, "format", &format, "identity", &identity, "ranks",
                    &card->ranks, "capacity", &card->capacity, "seat", &seat, "verdict", &verdict,
                    "cause", &cause) != 0 ||
        format != MW_GROUP_FORMAT || verdict == MW_OK || verdict > MW_PENDING)
        return mw_fail(MW_ERR_PROTOCOL, "a founder's record is malformed, or of a later version");
    card->identity = (uint64_t)identity;
    card->verdict = (mw_status)verdict;
    mw_copy_printable(card->cause, (const uint8_t *)cause, strnlen(cause, sizeof card->cause - 1));
    return mw_seat_decode(seat, 0, &card->seat);
}

mw_status mw_founder_card_decode(const char *text, mw_founder_card *card)
{
    json_t *object = json_loads(text, 0, NULL);
    mw_status status = decode(object, card);
    json_decref(object);
    return status;
}
