#include "transport/mooncake/mooncake.h"

#include "base/error.h"
#include "base/thread.h"
#include "transport/lanes.h"

#include <stdlib.h>

cake_thread *cake_next_thread(cake_transport *cake)
{
    unsigned wanted = MW_MIN(mw_cpu_count(), CAKE_MOST_THREADS);
    while (cake->thread_count < wanted) {
        cake_thread *thread = &cake->threads[cake->thread_count];
        mw_list_init(&thread->connections);
        if (mw_loop_create("mw-mooncake", cake->host->number_setting(cake->core, "spin"),
                           &thread->loop) != MW_OK)
            return NULL;
        cake->thread_count++;
    }
    return &cake->threads[cake->threads_dealt++ % cake->thread_count];
}

static mw_status cake_open(const mw_transport_host *host, mw_core *core, void **transport)
{
    if (!host->number_setting(core, "mooncake_peers"))
        return mw_fail(MW_ERR_UNSUPPORTED, "a secret is set, or mooncake_peers is off");
    cake_transport *cake = calloc(1, sizeof *cake);
    if (!cake)
        return mw_fail_no_memory("its state");
    cake->host = host;
    cake->core = core;
    *transport = cake;
    return MW_OK;
}

static void cake_close(void *transport)
{
    cake_transport *cake = transport;
    for (unsigned i = 0; i < cake->thread_count; i++)
        mw_loop_destroy(cake->threads[i].loop);
    free(cake);
}

const mw_transport_ops mw_transport_mooncake = {
    .size = sizeof(mw_transport_ops),
    .version = MW_TRANSPORT_VERSION,
    .name = "mooncake",
    .rank = -100,
    .open = cake_open,
    .close = cake_close,
    .link_create = cake_link_create,
    .link_destroy = cake_link_destroy,
    .drive = mw_lanes_drive,
    .reset = cake_reset,
    .last_progress = mw_lanes_last_progress,
    .accept = cake_accept,
    .retire = cake_retire,
    .fence = cake_fence,
    .mooncake_protocol = "tcp",
    .learn = cake_learn,
};
