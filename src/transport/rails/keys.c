/* The peer's memory, as far as we have been given its keys. */
#include "transport/rails/link.h"

#include <stdlib.h>

/* A key that had to be imported serves only the NIC that imported it. */
static size_t keys_for_each_of_theirs(const rails_link *link)
{
    return link->rails->fabric->forget_key ? link->rails->nic_count : 1;
}

rails_far_window *rails_far_window_create(const rails_link *link, const rails_grant *grant)
{
    size_t keys = link->their_count * keys_for_each_of_theirs(link);
    rails_far_window *window =
        calloc(1, sizeof *window + keys * sizeof(uint64_t) + grant->cards.left);
    if (!window)
        return NULL;
    window->range.start = grant->start;
    window->range.end = grant->end;
    window->range.serial = grant->serial;
    window->range.memory.access = grant->access;
    window->reach = grant->reach;
    window->device = grant->device;
    window->key_count = keys;
    if (grant->cards.left > 0)
        window->cards = (mw_reader){memcpy(window->keys + keys, grant->cards.at, grant->cards.left),
                                    grant->cards.left};
    return window;
}

bool rails_keys_add(rails_link *link, const rails_grant *grant)
{
    const mw_registration *known =
        mw_region_tree_before(&link->windows, grant->start, grant->serial + 1);
    if (grant->serial == UINT64_MAX ||
        (known && known->start == grant->start && known->serial == grant->serial))
        return true;
    rails_far_window *window = rails_far_window_create(link, grant);
    if (window)
        mw_region_tree_insert(&link->windows, &window->range);
    return window != NULL;
}

uint64_t rails_key_import(rails_link *link, rails_far_window *window, const rails_rail *rail)
{
    size_t stride = keys_for_each_of_theirs(link);
    uint64_t *key = &window->keys[rail->theirs * stride + (stride > 1 ? rail->ours : 0)];
    if (*key == 0) {
        mw_reader card = rails_card_for(window->cards, window->reach.allowed, rail->theirs);
        if (link->rails->fabric->import_key(link->rails->nics[rail->ours].port, card.at, card.left,
                                            key) != MW_OK)
            *key = 0;
    }
    return *key;
}

mw_entry rails_keys_lacking(const rails_link *link, mw_op op, mw_entry span)
{
    while (span.length > 0) {
        const mw_registration *range =
            mw_region_tree_holding(&link->windows, span.remote, mw_peer_right_for(op));
        if (!range)
            break;
        uint64_t covered = MW_MIN(range->end - span.remote, span.length);
        span.remote += covered;
        span.length -= covered;
    }
    return span;
}

/* ---- Forgetting ----------------------------------------------------------------------------- */

static void set_aside(rails_link *link, rails_far_window *window)
{
    window->next = link->forgotten[link->era];
    link->forgotten[link->era] = window;
}

static void free_forgotten(rails_link *link, unsigned era)
{
    void (*forget_key)(uint64_t) = link->rails->fabric->forget_key;
    while (link->forgotten[era]) {
        rails_far_window *window = link->forgotten[era];
        link->forgotten[era] = window->next;
        for (size_t i = 0; forget_key && i < window->key_count; i++) {
            if (window->keys[i] != 0)
                forget_key(window->keys[i]);
        }
        free(window);
    }
}

void rails_keys_forget(rails_link *link, uint64_t start, uint64_t end)
{
    for (;;) {
        mw_registration *range = mw_region_tree_holding(&link->windows, start, MW_RIGHT_PEER_READ);
        if (!range)
            range = mw_region_tree_after(&link->windows, start, UINT64_MAX);
        if (!range || range->start >= end)
            return;
        mw_region_tree_remove(&link->windows, range);
        set_aside(link, mw_container_of(range, rails_far_window, range));
    }
}

void rails_keys_set_beacon(rails_link *link, rails_far_window *beacon)
{
    if (link->beacon)
        set_aside(link, link->beacon);
    link->beacon = beacon;
}

void rails_keys_collect(rails_link *link)
{
    while ((link->forgotten[0] || link->forgotten[1]) && link->jobs_of_era[!link->era] == 0) {
        link->era = !link->era;
        free_forgotten(link, link->era);
    }
}

void rails_keys_free(rails_link *link)
{
    rails_keys_forget(link, 0, UINT64_MAX);
    rails_keys_set_beacon(link, NULL);
    rails_keys_collect(link);
}
