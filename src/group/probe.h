/* Asks whether a rank's data engine answers, without waiting for it. */
#ifndef MW_GROUP_PROBE_H
#define MW_GROUP_PROBE_H

#include "group/member.h"

typedef struct mw_probe mw_probe;

/* NULL if this process lacks the means. */
mw_probe *mw_probe_start(mw_member_state *member, const mw_whereabouts *data);

/* It may queue for long behind work that waits for some other rank. */
bool mw_probe_has_started(const mw_probe *probe);

/* MW_PENDING until it is known. */
mw_status mw_probe_outcome(const mw_probe *probe);

/* At any time. It takes NULL. */
void mw_probe_release(mw_probe *probe);

#endif
