#include "group/founder_card.h"

#include "base/error.h"
#include "base/json.h"

char *mw_founder_card_encode(const mw_founder_card *card)
{
    return mw_json_text(json_pack("{si sI si si so si ss}", "format", MW_GROUP_FORMAT, "identity",
                                  (json_int_t)card->identity, "ranks", card->ranks, "capacity",
                                  card->capacity, "seat", mw_seat_encode(&card->seat), "verdict",
                                  card->verdict, "cause", card->cause),
                        JSON_COMPACT);
}

static bool is_count_of_slots(json_int_t number)
{
    return number >= 0 && number <= MW_MAX_RANKS;
}

static mw_status decode(json_t *object, mw_founder_card *card)
{
    json_int_t format = 0;
    json_int_t identity = 0;
    json_int_t ranks = 0;
    json_int_t capacity = 0;
    json_int_t verdict = 0;
    json_t *seat = NULL;
    const char *cause = NULL;
    if (json_unpack(object, "{sI sI sI sI so sI ss}", "format", &format, "identity", &identity,
                    "ranks", &ranks, "capacity", &capacity, "seat", &seat, "verdict", &verdict,
                    "cause", &cause) != 0 ||
        format != MW_GROUP_FORMAT || !is_count_of_slots(ranks) || !is_count_of_slots(capacity) ||
        verdict == MW_OK || verdict > MW_PENDING || verdict < INT8_MIN)
        return mw_fail(MW_ERR_PROTOCOL, "a founder's record is malformed, or of a later version");
    card->identity = (uint64_t)identity;
    card->ranks = (int)ranks;
    card->capacity = (int)capacity;
    card->verdict = (mw_status)verdict;
    mw_copy_printable(card->cause, sizeof card->cause, cause, strlen(cause));
    return mw_seat_decode(seat, 0, &card->seat);
}

mw_status mw_founder_card_decode(const char *text, mw_founder_card *card)
{
    json_t *object = json_loads(text, 0, NULL);
    mw_status status = decode(object, card);
    json_decref(object);
    return status;
}
