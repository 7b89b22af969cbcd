#include "engine/mooncake_rules.h"

#include "base/address.h"
#include "base/error.h"
#include "engine/core.h"

#include <strings.h>

mw_status mw_mooncake_open_transports(mw_core *core, const char *wish)
{
    mw_status status = mw_transports_open(core, "auto");
    if (status != MW_OK || core->settings.force_tcp)
        return status;
    if (core->settings.force_hca && mw_transport_index(core, "rdma") < 0)
        return mw_fail(MW_ERR_UNSUPPORTED,
                       "MC_FORCE_HCA or MOONWIRE_FORCE_HCA is set, but there is no RDMA transport; "
                       "`moonwire info` lists those that there are");
    if (*wish && strcmp(wish, "auto") != 0 && mw_transport_index(core, wish) < 0)
        mw_core_log(core, MW_LOG_WARNING,
                    "protocol \"%.32s\" is not available, so transfers use shared memory or TCP; "
                    "`moonwire info` lists the transports",
                    wish);
    return MW_OK;
}

/* Ascend's callers append the device, as in "10.0.0.1:12345:npu_2". */
static mw_status host_of(const char *name, mw_endpoint *endpoint)
{
    char plain[2 * MW_NAME_SIZE];
    mw_copy_text(plain, sizeof plain, name);
    char *device = strstr(plain, ":npu_");
    if (device)
        *device = '\0';
    mw_status status = mw_endpoint_parse(plain, false, endpoint);
    endpoint->port = 0;
    return status;
}

static mw_status listen_everywhere_as(mw_core *core, const char *host)
{
    mw_copy_text(core->settings.advertise_host, sizeof core->settings.advertise_host, host);
    mw_status status = mw_listener_open(core, "[::]");
    return status == MW_ERR_ADDRESS ? mw_listener_open(core, "0.0.0.0") : status;
}

/* Mooncake listens everywhere, and only tells peers the host. We do so too where that matters: a
 * host name may resolve differently for peers, and a foreign address may be forwarded here. */
mw_status mw_mooncake_listen(mw_core *core, const char *name)
{
    mw_endpoint endpoint;
    mw_status status = host_of(name, &endpoint);
    if (status != MW_OK)
        return status;
    if (strcasecmp(endpoint.host, "localhost") == 0)
        return mw_listener_open(core, "127.0.0.1");
    mw_addresses addresses;
    if (!mw_resolve_numeric(&endpoint, &addresses))
        return listen_everywhere_as(core, endpoint.host);
    status = mw_listener_open(core, endpoint.host);
    return status == MW_ERR_ADDRESS ? listen_everywhere_as(core, endpoint.host) : status;
}
