#include "transport/rails/fitting.h"

#include "base/error.h"

#include <stdlib.h>

static void drop_endpoint(const mw_fabric_ops *fabric, rails_fitting *fitting)
{
    if (fitting->endpoint)
        fabric->destroy(fitting->endpoint);
    fitting->endpoint = NULL;
}

void rails_fit(rails_fitting *fitting)
{
    rails_transport *rails = fitting->rails;
    mw_status status = MW_OK;
    if (fitting->unwanted || rails->host->is_closing(rails->core))
        status = mw_fail(MW_ERR_CANCELLED, "the rail is no longer wanted");
    if (status == MW_OK && !fitting->endpoint)
        status = rails->fabric->create(rails->nics[fitting->nic].port, &fitting->config,
                                       &fitting->endpoint, &fitting->ours);
    if (status == MW_OK && fitting->theirs.size > 0)
        status = rails->fabric->join(fitting->endpoint, &fitting->theirs);
    fitting->status = status;
    if (status != MW_OK) {
        mw_copy_text(fitting->cause, sizeof fitting->cause, mw_last_error());
        drop_endpoint(rails->fabric, fitting);
    }
}

static void fit_and_report(void *first)
{
    for (rails_fitting *fitting = first, *next = NULL; fitting; fitting = next) {
        rails_fit(fitting);
        next = fitting->done(fitting);
        drop_endpoint(fitting->rails->fabric, fitting);
        free(fitting);
    }
}

rails_fitting *rails_crew_next(rails_crew *crew)
{
    mw_list *node = mw_list_pop(&crew->waiting);
    crew->working -= !node;
    return node ? mw_container_of(node, rails_fitting, node) : NULL;
}

mw_status rails_fit_later(rails_crew *crew, const rails_fitting *order)
{
    rails_fitting *fitting = malloc(sizeof *fitting);
    if (!fitting)
        return mw_fail_no_memory("a rail");
    *fitting = *order;
    if (crew->working == RAILS_CREW_SIZE) {
        mw_list_append(&crew->waiting, &fitting->node);
        return MW_OK;
    }
    mw_status status = order->rails->host->offload(order->rails->core, fit_and_report, fitting);
    if (status == MW_OK)
        crew->working++;
    else
        free(fitting);
    return status;
}
