/* UCX's one-sided put and get, with both ends polling. UCX_TLS chooses the transport.
 * With the variant "allocate", UCX provides the buffers, which it can then share. */
#include "driver.h"

#include <poll.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { LARGEST_BLOB = 4096, POLLS_BETWEEN_CHECKS = 4096 };

/* What the target tells the initiator. */
typedef struct introduction {
    uint64_t buffer;
    uint8_t address[LARGEST_BLOB];
    uint8_t key[LARGEST_BLOB];
} introduction;

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_mem_h memory;
static ucp_ep_h endpoint;
static ucp_rkey_h remote_key;
static introduction target;

static void *map_memory(void *address)
{
    ucp_mem_map_params_t range = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                  .address = address,
                                  .length = BUFFER_BYTES,
                                  .flags = address ? 0 : UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    require(ucp_mem_map(context, &range, &memory) == UCS_OK &&
                ucp_mem_query(memory, &mapped) == UCS_OK,
            "ucp_mem_map");
    return mapped.address;
}

void *driver_allocate(const workload *work, bool is_target)
{
    (void)is_target;
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA};
    require(ucp_init(&features, NULL, &context) == UCS_OK, "ucp_init");
    ucp_worker_params_t threading = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SINGLE};
    require(ucp_worker_create(context, &threading, &worker) == UCS_OK, "ucp_worker_create");
    return strcmp(work->variant, "allocate") == 0 ? map_memory(NULL) : NULL;
}

void driver_serve(const workload *work)
{
    if (!memory)
        map_memory(work->buffer);
    ucp_address_t *address = NULL;
    void *key = NULL;
    size_t address_bytes = 0;
    size_t key_bytes = 0;
    require(ucp_worker_get_address(worker, &address, &address_bytes) == UCS_OK &&
                ucp_rkey_pack(context, memory, &key, &key_bytes) == UCS_OK &&
                address_bytes <= LARGEST_BLOB && key_bytes <= LARGEST_BLOB,
            "packing the address and the key");
    target.buffer = (uintptr_t)work->buffer;
    memcpy(target.address, address, address_bytes);
    memcpy(target.key, key, key_bytes);
    send_all(work->side_channel, &target, sizeof target);

    struct pollfd finished = {.fd = work->side_channel, .events = POLLIN};
    while (poll(&finished, 1, 0) == 0) {
        for (int i = 0; i < POLLS_BETWEEN_CHECKS; i++)
            ucp_worker_progress(worker);
    }
}

static void await(ucs_status_ptr_t request)
{
    require(!UCS_PTR_IS_ERR(request), "a request");
    if (!request)
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    require(ucp_request_check_status(request) == UCS_OK, "a request");
    ucp_request_free(request);
}

void driver_connect(const workload *work)
{
    if (!memory)
        map_memory(work->buffer);
    receive_all(work->side_channel, &target, sizeof target);
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                            .address = (const ucp_address_t *)target.address};
    require(ucp_ep_create(worker, &peer, &endpoint) == UCS_OK, "ucp_ep_create");
    require(ucp_ep_rkey_unpack(endpoint, target.key, &remote_key) == UCS_OK, "ucp_ep_rkey_unpack");
    if (strcmp(work->variant, "allocate") != 0)
        return;
    /* Takes the page faults of the new mapping, as `moonwire bench` does. */
    const ucp_request_param_t plain = {0};
    await(
        work->writing
            ? ucp_put_nbx(endpoint, work->buffer, BUFFER_BYTES, target.buffer, remote_key, &plain)
            : ucp_get_nbx(endpoint, work->buffer, BUFFER_BYTES, target.buffer, remote_key, &plain));
}

void driver_move_batch(const workload *work, uint64_t first_move)
{
    const ucp_request_param_t plain = {0};
    for (uint64_t move = first_move; move < first_move + work->batch_size; move++) {
        void *local = work->buffer + offset_of(work, work->local_order, move);
        uint64_t remote = target.buffer + offset_of(work, work->remote_order, move);
        ucs_status_ptr_t request =
            work->writing
                ? ucp_put_nbx(endpoint, local, work->block_size, remote, remote_key, &plain)
                : ucp_get_nbx(endpoint, local, work->block_size, remote, remote_key, &plain);
        require(!UCS_PTR_IS_ERR(request), "a request");
        /* Replies come in order, so the last get stands for all. Puts need the flush. */
        if (!work->writing && move + 1 == first_move + work->batch_size)
            await(request);
        else if (request)
            ucp_request_free(request);
    }
    if (work->writing)
        await(ucp_ep_flush_nbx(endpoint, &plain));
}

void driver_finish(const workload *work)
{
    (void)work;
    await(ucp_ep_flush_nbx(endpoint, &(ucp_request_param_t){0}));
}
