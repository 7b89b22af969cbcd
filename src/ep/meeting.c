/* How ranks find each other: they gather their cards, connect, and gather again. The second round
 * makes up for a first that a failure spoilt, and keeps each rank there until all have connected.
 */
#include "base/checksum.h"
#include "base/random.h"
#include "ep/ep.h"

#include <unistd.h>

enum { ROUNDS = 2 };

/* Its size, and the places of the first two fields, are the same in every version. */
typedef struct card {
    uint64_t check;
    uint32_t protocol, rank, ranks, pid;
    uint64_t image; /* with the pid, it tells whether two ranks share a process */
    uint64_t incarnation, desks;
    char name[MW_NAME_SIZE];
    uint8_t spare[192];
} card;

_Static_assert(sizeof(card) == 512, "the protocol fixes it");

typedef struct introduction {
    ep_link *link;
    const card *own, *theirs;
    mw_status status;
    char cause[256];
} introduction;

static uint64_t image;

__attribute__((constructor)) static void draw_image(void)
{
    image = mw_random_id();
}

/* Never 0, which is what an absent rank's card has. */
static uint64_t check_of(const card *each)
{
    return mw_checksum(&each->protocol, sizeof *each - sizeof each->check, 0) | 1;
}

static card write_card(const ep_mesh *mesh)
{
    mw_engine_info info = MW_ENGINE_INFO;
    mw_engine_query(mesh->engine, &info);
    card own = {.protocol = EP_PROTOCOL,
                .rank = (uint32_t)mesh->rank,
                .ranks = (uint32_t)mesh->ranks,
                .pid = (uint32_t)getpid(),
                .image = image,
                .incarnation = info.incarnation,
                .desks = (uintptr_t)mesh->desks};
    mw_copy_text(own.name, sizeof own.name, info.name);
    own.check = check_of(&own);
    return own;
}

static mw_status check_card(const card *theirs, size_t rank, const card *own)
{
    if (theirs->protocol != own->protocol)
        return mw_fail(MW_ERR_UNSUPPORTED, "rank %zu speaks version %u, and this one %u", rank,
                       theirs->protocol, own->protocol);
    if (theirs->rank != rank || theirs->ranks != own->ranks)
        return mw_fail(MW_ERR_MISMATCH, "rank %zu of %u takes itself for rank %u of %u", rank,
                       own->ranks, theirs->rank, theirs->ranks);
    if (!memchr(theirs->name, '\0', sizeof theirs->name))
        return mw_fail(MW_ERR_PROTOCOL, "the address of rank %zu is malformed", rank);
    return MW_OK;
}

static mw_status reach(ep_link *link, const card *own, const card *theirs)
{
    mw_engine engine = link->mesh->engine;
    mw_peer_info info = MW_PEER_INFO;
    mw_status status = mw_peer_open(engine, theirs->name, &link->peer);
    if (status == MW_OK)
        status = mw_peer_query(engine, link->peer, &info);
    if (status != MW_OK)
        return status;
    if (info.incarnation != theirs->incarnation)
        return mw_fail(MW_ERR_RESTARTED, "another process has that address here");
    void *desk = NULL;
    mw_peer_map(engine, link->peer, theirs->desks + own->rank * sizeof(ep_desk), sizeof(ep_desk),
                MW_READ_WRITE, &link->desk_lease, &desk);
    link->desk = desk;
    link->incarnation = theirs->incarnation;
    link->own = (ep_bulletin){.from = own->rank, .incarnation = own->incarnation};
    link->is_gone = false;
    for (size_t lane = 0; lane < EP_LANES; lane++)
        link->lanes[lane].window = (ep_window){engine, link->peer,
                                               .is_in_own_process = theirs->image == own->image &&
                                                                    theirs->pid == own->pid};
    return MW_OK;
}

static void introduce(void *argument)
{
    introduction *job = argument;
    job->status = reach(job->link, job->own, job->theirs);
    if (job->status != MW_OK)
        mw_copy_text(job->cause, sizeof job->cause, mw_last_error());
}

/* To all that are there and not yet linked, side by side. */
static mw_status connect_all(ep_mesh *mesh, const card *own, const card *cards, introduction *jobs)
{
    mw_workers workers;
    mw_workers_init(&workers);
    mw_status status = MW_OK;
    ep_for_each_link (link, mesh) {
        size_t rank = ep_rank_of(link);
        jobs[rank] = (introduction){link, own, &cards[rank]};
        if (status != MW_OK || !link->is_gone || cards[rank].check != check_of(&cards[rank]))
            continue;
        status = check_card(&cards[rank], rank, own);
        if (status == MW_OK)
            status = mw_workers_run(&workers, introduce, &jobs[rank]);
    }
    mw_workers_stop(&workers);
    mw_workers_destroy(&workers);
    for (size_t rank = 0; status == MW_OK && rank < mesh->ranks; rank++) {
        mw_status cause = jobs[rank].status;
        bool is_ours = cause == MW_ERR_NO_MEMORY || cause == MW_ERR_SYSTEM;
        if (cause != MW_OK)
            status = mw_fail(is_ours ? cause : MW_ERR_UNREACHABLE,
                             "rank %zu at %s cannot be reached: %s", rank, cards[rank].name,
                             jobs[rank].cause);
    }
    return status;
}

/* With no mesh it only takes part, as an absent rank. */
static mw_status exchange_cards(ep_mesh *mesh, size_t ranks, mw_ep_gatherer gather, void *context)
{
    card own = mesh ? write_card(mesh) : (card){0};
    card *cards = malloc(ranks * sizeof *cards);
    introduction *jobs = calloc(ranks, sizeof *jobs);
    bool can_gather = cards && jobs;
    mw_status status = can_gather ? MW_OK : mw_fail_no_memory("the ranks' addresses");
    for (int round = 0; can_gather && round < ROUNDS; round++) {
        memset(cards, 0, ranks * sizeof *cards);
        status = gather(context, &own, cards, sizeof own);
        can_gather = status == MW_OK || status == MW_ERR_RANK_FAILED;
        if (can_gather)
            status = mesh ? connect_all(mesh, &own, cards, jobs) : MW_OK;
    }
    free(cards);
    free(jobs);
    return status;
}

/* ---- The public calls -------------------------------------------------------------------------
 */

/* A rank that cannot start its engine still takes part, or the others would wait for it. */
static mw_status make_mesh(ep_state *ep, mw_ep_gatherer gather, void *context, ep_mesh **mesh)
{
    size_t ranks = (size_t)ep->options.ranks;
    mw_status status = ep_mesh_open(&ep->options, &ep->hands, mesh);
    if (status == MW_OK)
        return exchange_cards(*mesh, ranks, gather, context);
    char cause[512];
    mw_copy_text(cause, sizeof cause, mw_last_error());
    exchange_cards(NULL, ranks, gather, context);
    return mw_fail(status, "%s", cause);
}

static mw_status meet(ep_state *ep, mw_ep_gatherer gather, void *context)
{
    pthread_mutex_lock(&ep->lock);
    if (ep->is_meeting) {
        pthread_mutex_unlock(&ep->lock);
        return mw_fail(MW_ERR_BUSY, "another thread is meeting the ranks");
    }
    ep->is_meeting = true;
    ep_part_ways(ep, "the ranks met again");

    ep_mesh *mesh = NULL;
    mw_status status = make_mesh(ep, gather, context, &mesh);
    pthread_mutex_lock(&ep->lock);
    ep->is_meeting = false;
    if (status == MW_OK && ep->is_closing)
        status = mw_fail(MW_ERR_CANCELLED, "the ep was destroyed");
    if (status == MW_OK)
        ep->mesh = mesh;
    pthread_mutex_unlock(&ep->lock);
    if (status == MW_OK)
        return MW_OK;
    ep_mesh_close(mesh);
    return mw_fail(status, "rank %d cannot meet the others: %s", ep->options.rank, mw_last_error());
}

typedef struct gathering {
    mw_ep_gatherer gather;
    void *context;
} gathering;

/* The program's function cannot set the message. */
static mw_status gather_by_program(void *context, const void *own, void *all, size_t bytes)
{
    const gathering *theirs = context;
    mw_status status = theirs->gather(theirs->context, own, all, bytes);
    if (status == MW_OK)
        return MW_OK;
    return mw_fail(status < 0 ? status : MW_ERR_INVALID, "the gatherer gave %s",
                   mw_status_name(status));
}

mw_status mw_ep_meet(mw_ep ep, mw_ep_gatherer gather, void *context)
{
    if (!gather)
        return mw_fail(MW_ERR_INVALID, "the gatherer is NULL");
    ep_state *state = ep_enter(ep);
    if (!state)
        return MW_ERR_HANDLE;
    return ep_leave(state, meet(state, gather_by_program, &(gathering){gather, context}));
}

typedef struct assembly {
    mw_group group;
    size_t ranks, slots;
} assembly;

/* The group may have more slots than there are ranks here. */
static mw_status gather_in_group(void *context, const void *own, void *all, size_t bytes)
{
    const assembly *among = context;
    void *parts = calloc(among->slots, bytes);
    if (!parts)
        return mw_fail_no_memory("the ranks' addresses");
    mw_status status =
        mw_group_run(among->group, &MW_CALL(.kind = MW_ALL_GATHER, .type = MW_UINT8, .input = own,
                                            .output = parts, .count = bytes,
                                            .parts = (int)among->slots, .location = "cpu"));
    memcpy(all, parts, among->ranks * bytes);
    free(parts);
    return status;
}

mw_status mw_ep_meet_in_group(mw_ep ep, mw_group group)
{
    ep_state *state = ep_enter(ep);
    if (!state)
        return MW_ERR_HANDLE;
    const mw_ep_options *options = &state->options;
    mw_group_info info = MW_GROUP_INFO;
    mw_status status = mw_group_query(group, &info);
    if (status == MW_OK && (info.rank != options->rank || info.capacity < options->ranks))
        status = mw_fail(MW_ERR_INVALID, "this is rank %d of %d, but slot %d of the group's %d",
                         options->rank, options->ranks, info.rank, info.capacity);
    if (status == MW_OK)
        status = meet(state, gather_in_group,
                      &(assembly){group, (size_t)options->ranks, (size_t)info.capacity});
    return ep_leave(state, status);
}
