/* The loans that a link holds. Opening and closing their mappings may wait for the device, and so
 * is a helper's work. Only it frees a grant. */
#include "base/bytes.h"
#include "base/error.h"
#include "base/socket.h"
#include "transport/gpu_ipc/link.h"

#include <stdlib.h>

static ipc_grant *grant_of(mw_registration *range)
{
    return mw_container_of(range, ipc_grant, range);
}

static mw_registration *find(const ipc_link *link, uint64_t start, uint64_t serial)
{
    mw_registration *range = mw_region_tree_after(&link->grants, start, serial - 1);
    return range && range->start == start && range->serial == serial ? range : NULL;
}

mw_status ipc_grants_add(ipc_link *link, mw_reader *in)
{
    ipc_terms terms;
    ipc_get_terms(in, &terms);
    mw_require(in, !find(link, terms.start, terms.serial));
    if (in->malformed)
        return MW_OK;
    ipc_grant *grant = malloc(sizeof *grant);
    if (!grant)
        return mw_fail_no_memory("an IPC handle");
    *grant = (ipc_grant){.range = {.start = terms.start,
                                   .end = terms.end,
                                   .serial = terms.serial,
                                   .memory.access = terms.access},
                         .terms = terms,
                         .state = link->is_own_process ? IPC_GRANT_MAPPED : IPC_GRANT_UNUSED,
                         .start_here = terms.start,
                         .connection = link->connection,
                         .parting_fd = -1};
    mw_list_init(&grant->in_opening);
    mw_region_tree_insert(&link->grants, &grant->range);
    return MW_OK;
}

static void send_away(ipc_link *link, ipc_grant *grant)
{
    mw_list_remove(&grant->in_opening);
    mw_list_append(&link->leaving, &grant->in_leaving);
    link->is_draining = true;
}

void ipc_grants_revoke(ipc_link *link, mw_reader *in)
{
    uint64_t start = mw_get64(in);
    mw_registration *range = find(link, start, mw_get64(in));
    mw_require(in, range != NULL);
    if (!range)
        return;
    mw_region_tree_remove(&link->grants, range);
    send_away(link, grant_of(range));
}

/* Without this word, the target waits a while before it takes us for gone. */
static void part(int fd)
{
    uint8_t left[MW_LINE_HEADER_BYTES] = {0};
    mw_store32(left + 4, IPC_LEFT);
    if (fd < 0)
        return;
    send(fd, left, sizeof left, MSG_NOSIGNAL);
    mw_socket_close(fd);
}

void ipc_grants_leave(ipc_link *link, int fd)
{
    mw_region_tree_drain (range, &link->grants)
        send_away(link, grant_of(range));
    ipc_grant *last = mw_list_empty(&link->leaving)
                          ? NULL
                          : mw_container_of(link->leaving.prev, ipc_grant, in_leaving);
    if (last && last->connection == link->connection)
        last->parting_fd = fd;
    else
        part(fd);
}

void ipc_grant_open(ipc_link *link, ipc_grant *grant, const mw_stretch *local)
{
    grant->state = IPC_GRANT_OPENING;
    grant->range.memory.device = local->device;
    grant->range.memory.index = local->index;
    mw_list_append(&link->opening, &grant->in_opening);
}

/* ---- The helper ----------------------------------------------------------------------------- */

static void open_next(ipc_link *link)
{
    ipc_grant *grant = mw_container_of(mw_list_pop(&link->opening), ipc_grant, in_opening);
    const ipc_terms *terms = &grant->terms;
    pthread_mutex_unlock(&link->lock);
    ipc_mapping *mapping =
        ipc_mapping_open(grant->range.memory.device, grant->range.memory.index, &terms->handle);
    pthread_mutex_lock(&link->lock);
    grant->mapping = mapping;
    grant->state = mapping ? IPC_GRANT_MAPPED : IPC_GRANT_UNFIT;
    if (mapping)
        grant->start_here = (uintptr_t)mapping->base + (terms->start - terms->handle.base);
    else if (link->state == IPC_OPEN)
        ipc_link_warn_once(link, mw_last_error());
    link->last_progress = mw_now();
    for (ipc_queue *queue = link->queues; queue < link->queues + MW_TRAFFIC_KINDS; queue++) {
        if (queue->next && queue->question != IPC_AWAITING_ANSWER)
            queue->taken_at = link->last_progress;
    }
}

static void close_next(ipc_link *link)
{
    ipc_grant *grant = mw_container_of(link->leaving.next, ipc_grant, in_leaving);
    pthread_mutex_unlock(&link->lock);
    if (grant->mapping)
        ipc_mapping_close(grant->mapping);
    pthread_mutex_lock(&link->lock);
    mw_list_pop(&link->leaving); /* only now, since a reset may have given it the socket */
    if (grant->connection == link->connection && link->state == IPC_OPEN)
        mw_line_say(&link->line, IPC_RELEASED);
    part(grant->parting_fd);
    free(grant);
}

static bool has_chores(const ipc_link *link)
{
    return !mw_list_empty(&link->opening) || (!mw_list_empty(&link->leaving) && !link->is_draining);
}

/* Opening goes first, which spares a mapping that a new connection wants again. */
static void do_chores(ipc_link *link)
{
    while (has_chores(link))
        (mw_list_empty(&link->opening) ? close_next : open_next)(link);
}

void ipc_grants_finish(ipc_link *link)
{
    link->is_draining = false;
    do_chores(link);
    pthread_mutex_unlock(&link->lock);
    ipc_link_free(link);
}

static void help(void *argument)
{
    ipc_link *link = argument;
    pthread_mutex_lock(&link->lock);
    do_chores(link);
    link->has_helper = false;
    (link->is_destroyed ? ipc_grants_finish : ipc_link_work_and_leave)(link);
}

bool ipc_grants_tend(ipc_link *link)
{
    if (link->has_helper || !has_chores(link))
        return true;
    link->has_helper = link->ipc->host->offload(link->ipc->core, help, link) == MW_OK;
    return link->has_helper;
}
