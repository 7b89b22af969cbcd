/* The store that holds views and leases: an external one, or one that a member keeps and the others
 * ask by letter. Values are text, and keys get the member's prefix. */
#ifndef MW_GROUP_LEDGER_H
#define MW_GROUP_LEDGER_H

#include "base/thread.h"
#include "group/mail.h"
#include "metadata/records.h"

#define MW_LEDGER_SCHEME "moonwire://"
#define MW_SUBJECT_QUESTION "question"
#define MW_SUBJECT_ANSWER "answer"

typedef struct mw_ledger {
    int64_t timeout_ms;
    int64_t renewal_timeout_ms; /* so that one lost answer does not outlast the lease */
    mw_store store;
    mw_store lease_store;  /* a connection of its own, so that a renewal never queues */
    mw_whereabouts keeper; /* if there is no external store; an empty name means this member */

    pthread_mutex_t lock;
    mw_server_config limits;
    records kept;
    mw_list questions;
    uint64_t last_question;
} mw_ledger;

void mw_ledger_init(mw_ledger *ledger);
void mw_ledger_destroy(mw_ledger *ledger);

/* As the calls of metadata.h. A value is the caller's to free(). */
mw_status mw_ledger_get(mw_member_state *member, const char *key, char **value);
mw_status mw_ledger_put(mw_member_state *member, const char *key, const char *value,
                        int64_t lifetime_ms);

/* Gives MW_PENDING and no value if the value's digest is `*digest`, and else updates that. 0 is no
 * value's. A member that keeps the store does not send what the asker has. */
mw_status mw_ledger_get_if_changed(mw_member_state *member, const char *key, uint64_t *digest,
                                   char **value);

/* `expected` is NULL for no record. */
mw_status mw_ledger_swap(mw_member_state *member, const char *key, const char *expected,
                         const char *value, int64_t lifetime_ms);

/* Starts the lifetime again. MW_ERR_NOT_FOUND: it had run out. */
mw_status mw_ledger_renew(mw_member_state *member, const char *key, int64_t lifetime_ms);

/* Whether the member that kept the store is known to have ended. */
bool mw_ledger_is_gone(mw_member_state *member);

/* For the thread that reads letters. */
void mw_ledger_answer(mw_member_state *member, const char *asker, json_t *question);
void mw_ledger_take_answer(mw_member_state *member, json_t *answer);

#endif
