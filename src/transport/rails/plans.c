/* Choosing the rails for a transfer, and starting those that are missing. */
#include "transport/rails/link.h"

#include <stdlib.h>

static rails_rail *rail_between(rails_link *link, unsigned ours, unsigned theirs)
{
    rails_rail **place = &link->matrix[ours * link->their_count + theirs];
    if (*place)
        return *place;
    rails_rail *rail = *place = calloc(1, sizeof *rail);
    if (!rail)
        return NULL;
    rail->link = link;
    rail->ours = ours;
    rail->theirs = theirs;
    mw_list_init(&rail->in_busy);
    mw_list_init(&rail->jobs);
    mw_list_append(&link->all_rails, &rail->in_link);
    return rail;
}

/* Where rails are separate networks, like is wired to like: subnets tell that best, then names. */
static uint8_t odds_between(const rails_link *link, unsigned ours, unsigned theirs)
{
    const rails_rail *rail = link->matrix[ours * link->their_count + theirs];
    rails_addresses addresses;
    unsigned kinship =
        rails_pick_addresses(&link->ours[ours], &link->theirs[theirs].state, 0, &addresses);
    if (kinship == 0 || (rail && rail->failed))
        return 0;
    bool namesakes = strcmp(link->rails->nics[ours].port->name, link->theirs[theirs].name) == 0;
    return (uint8_t)(4 * kinship + 2U * namesakes + (rail && rail->state != RAIL_ABSENT));
}

static void make_plan(rails_link *link, rails_plan *plan)
{
    rails_pairing pairing = {.bias = link->bias};
    rails_for_each_bit (ours, plan->ends.ours.allowed) {
        rails_for_each_bit (theirs, plan->ends.theirs.allowed)
            pairing.odds[ours][theirs] = odds_between(link, ours, theirs);
    }
    rails_pair(&pairing, plan->ends.ours, plan->ends.theirs);
    for (unsigned i = 0; i < pairing.count; i++) {
        rails_rail *rail = rail_between(link, pairing.pairs[i].ours, pairing.pairs[i].theirs);
        if (!rail) {
            rails_link_give_up(link, MW_ERR_NO_MEMORY, "out of memory for a rail");
            return;
        }
        if (rail->state == RAIL_ABSENT)
            rails_rail_start(link, rail);
        if (rail->state == RAIL_UP)
            plan->rails[plan->count++] = rail;
    }
    plan->hopeful = pairing.count > 0;
    /* Until the right rails are up, any will do. */
    mw_list_for_each (node, &link->all_rails) {
        rails_rail *rail = rails_rail_at(node);
        if (plan->count == 0 && rail->state == RAIL_UP && pairing.odds[rail->ours][rail->theirs])
            plan->rails[plan->count++] = rail;
    }
}

const rails_plan *rails_plan_for(rails_link *link, const rails_ends *ends)
{
    for (unsigned i = 0; i < MW_MIN(link->plan_count, (unsigned)RAILS_PLANS); i++) {
        const rails_plan *plan = &link->plans[i];
        if (rails_same_ends(&plan->ends, ends))
            return plan;
    }
    rails_plan plan = {.ends = *ends};
    make_plan(link, &plan); /* which may void the others */
    rails_plan *kept = &link->plans[link->plan_count++ % RAILS_PLANS];
    *kept = plan;
    return kept;
}

bool rails_serve_other_memory(const rails_link *link, const rails_ends *ends)
{
    mw_list_for_each (node, &link->all_rails) {
        const rails_rail *rail = rails_rail_at(node);
        if (rails_rail_works(rail) && !((ends->ours.allowed & rails_bit(rail->ours)) &&
                                        (ends->theirs.allowed & rails_bit(rail->theirs))))
            return true;
    }
    return false;
}
