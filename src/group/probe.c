#include "group/probe.h"

#include <stdlib.h>

struct mw_probe {
    atomic_uint references;
    _Atomic mw_status outcome;
    mw_member_state *member;
    mw_whereabouts data;
};

static void run(void *argument)
{
    mw_probe *probe = argument;
    mw_member_state *member = probe->member;
    mw_peer peer = 0;
    mw_status status = mw_peer_open(member->engine, probe->data.name, &peer);
    if (status == MW_OK) {
        status = mw_peer_probe(member->engine, peer, member->timeout / 2 / MW_MILLISECOND);
        mw_peer_close(member->engine, peer);
    }
    atomic_store(&probe->outcome, status == MW_PENDING ? MW_ERR_TIMEOUT : status);
    mw_probe_release(probe);
}

mw_probe *mw_probe_start(mw_member_state *member, const mw_whereabouts *data)
{
    mw_probe *probe = malloc(sizeof *probe);
    if (!probe)
        return NULL;
    *probe = (mw_probe){.references = 2, .outcome = MW_PENDING, .member = member, .data = *data};
    if (mw_workers_run(&member->workers, run, probe) == MW_OK)
        return probe;
    free(probe);
    return NULL;
}

mw_status mw_probe_outcome(const mw_probe *probe)
{
    return atomic_load(&probe->outcome);
}

void mw_probe_release(mw_probe *probe)
{
    if (probe && atomic_fetch_sub(&probe->references, 1) == 1)
        free(probe);
}
