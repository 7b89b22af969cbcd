/* A member's sign of life: a lease in the store, which runs out unless it is renewed. */
#ifndef MW_GROUP_PULSE_H
#define MW_GROUP_PULSE_H

#include "group/member.h"

mw_status mw_pulse_renew(mw_member_state *member);
void mw_pulse_give_up(mw_member_state *member);

/* The thread that renews it. */
void *mw_pulse_keep(void *argument);

/* Whether the store has answered this member of late. */
bool mw_pulse_is_fresh(const mw_member_state *member);

/* MW_OK if the seat's member has one, and MW_ERR_NOT_FOUND if not. */
mw_status mw_pulse_look_up(mw_member_state *member, const mw_seat *seat);

/* The same, but true only if the fault cannot be the store's. */
bool mw_pulse_has_lapsed(mw_member_state *member, const mw_seat *seat);

#endif
