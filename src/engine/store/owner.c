#include "engine/store/owner.h"

#include "base/bytes.h"
#include "base/socket.h"
#include "engine/core.h"
#include "engine/mooncake/formats.h"

#include <poll.h>
#include <stdlib.h>

/* Long enough for one lost SYN to be sent again. */
#define PATIENCE (1200 * MW_MILLISECOND)

static bool await(int fd, short events, int64_t deadline)
{
    int ready = -1;
    while (ready < 0 && mw_now() < deadline)
        ready = poll(&(struct pollfd){fd, events, 0}, 1,
                     (int)((deadline - mw_now()) / MW_MILLISECOND) + 1);
    return ready > 0;
}

/* Ports are reused. Both Mooncake and we answer this question briefly and then close, so another
 * name, or anything that is not an answer, means somebody else. Silence may be a stopped owner. */
static mw_owner ask_for_name(const mw_core *core, int fd, int64_t deadline)
{
    uint8_t bytes[4096];
    size_t size = mw_frame_head_encode(MW_FRAME_METADATA, strlen(MW_METADATA_REQUEST), bytes);
    mw_copy_text((char *)bytes + size, sizeof bytes - size, MW_METADATA_REQUEST);
    send(fd, bytes, size + strlen(MW_METADATA_REQUEST), MSG_NOSIGNAL);
    size = 0;
    for (ssize_t got = 1; got > 0 && size < sizeof bytes && await(fd, POLLIN, deadline);) {
        got = recv(fd, bytes + size, sizeof bytes - size, 0);
        size += got > 0 ? (size_t)got : 0;
    }
    if (size < MW_FRAME_HEAD_BYTES)
        return MW_OWNER_PRESENT;
    mw_descriptor theirs;
    if (mw_preamble_dialect(bytes) != MW_DIALECT_MOONCAKE)
        return MW_OWNER_GONE;
    if (mw_descriptor_decode((const char *)bytes + MW_FRAME_HEAD_BYTES, size - MW_FRAME_HEAD_BYTES,
                             &theirs) != MW_OK)
        return MW_OWNER_PRESENT; /* Mooncake says null when it uses a store */
    free(theirs.regions);
    return strcmp(theirs.name, core->name) == 0 && theirs.incarnation != core->incarnation
               ? MW_OWNER_PRESENT
               : MW_OWNER_GONE;
}

static mw_owner probe_address(const mw_core *core, const mw_address *address, int64_t deadline)
{
    int fd = mw_socket_connect(address, "system");
    int error = fd < 0 ? errno : ETIMEDOUT;
    if (fd >= 0 && await(fd, POLLOUT, deadline))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    mw_owner owner = MW_OWNER_PRESENT; /* also if we could not even try */
    if (error == 0)
        owner = ask_for_name(core, fd, deadline);
    else if (error == ECONNREFUSED)
        owner = MW_OWNER_GONE;
    else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
        owner = MW_OWNER_UNREACHABLE;
    if (fd >= 0)
        mw_socket_close(fd);
    return owner;
}

mw_owner mw_owner_probe(const mw_core *core, const mw_endpoint *endpoint)
{
    if (endpoint->port == core->address.port && strcmp(endpoint->host, core->address.host) == 0)
        return MW_OWNER_GONE; /* we have its port */
    mw_addresses addresses;
    if (mw_resolve(endpoint, &addresses) != MW_OK)
        return MW_OWNER_UNREACHABLE;
    mw_owner owner = MW_OWNER_GONE;
    for (unsigned i = 0; i < addresses.count && owner != MW_OWNER_PRESENT; i++) {
        mw_owner there =
            probe_address(core, &addresses.items[i], mw_now() + PATIENCE / addresses.count);
        owner = MW_MAX(owner, there);
    }
    return owner;
}
