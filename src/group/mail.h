/* Letters between members: JSON objects, sent as notifications of a private engine. Its connections
 * also show at once when a process has ended. */
#ifndef MW_GROUP_MAIL_H
#define MW_GROUP_MAIL_H

#include "base/buckets.h"
#include "group/view.h"

#include <pthread.h>

typedef struct mw_member_state mw_member_state;

typedef struct mw_mail {
    mw_engine engine;
    mw_whereabouts own;
    pthread_mutex_t lock;
    mw_buckets contacts;
    mw_list all_contacts;
    mw_list posted; /* transfers that are still to be released */
} mw_mail;

void mw_mail_init(mw_mail *mail);

/* Once the engine and the workers have gone. */
void mw_mail_destroy(mw_mail *mail);

/* Waits until the letter is there. Both take `letter`, which is NULL if memory ran out. */
mw_status mw_mail_send(mw_member_state *member, const char *to, const char *subject, json_t *letter,
                       int64_t timeout_ms);

/* Never waits, and may lose the letter. */
void mw_mail_post(mw_member_state *member, const char *to, const char *subject, json_t *letter);

/* Both connect, so that the member's end will be noticed. The second only starts to. */
mw_status mw_mail_connect(mw_member_state *member, const mw_whereabouts *who);
void mw_mail_befriend(mw_member_state *member, const char *name);

/* When that member was found to have ended, or 0. An incarnation of 0 matches any. */
int64_t mw_mail_ended_at(mw_member_state *member, const mw_whereabouts *who);

/* For a member that has given a sign of life. If it has ended, that is soon found again. */
void mw_mail_doubt_end(mw_member_state *member, const mw_whereabouts *who);

/* The watcher's: releases what has been delivered, and looks into closed connections. */
void mw_mail_tend(mw_member_state *member);

/* The thread that reads letters. */
void *mw_mail_read(void *argument);

#endif
