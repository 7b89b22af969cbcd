/* What a founder posts in the store: an invitation, or a reply. docs/protocol.md has the format. */
#ifndef MW_GROUP_FOUNDER_CARD_H
#define MW_GROUP_FOUNDER_CARD_H

#include "group/pipe.h"
#include "group/view.h"

typedef struct mw_founder_card {
    uint64_t identity;
    int ranks, capacity;
    mw_seat seat;
    mw_status verdict; /* MW_PENDING while its writer is still waiting */
    char cause[MW_GROUP_ERROR_SIZE];
} mw_founder_card;

/* Gives text to free(), or NULL if memory ran out. */
char *mw_founder_card_encode(const mw_founder_card *card);

/* Pure. MW_ERR_PROTOCOL: the record is malformed, or of a later format. */
mw_status mw_founder_card_decode(const char *text, mw_founder_card *card);

#endif
