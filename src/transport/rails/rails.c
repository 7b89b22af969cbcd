/* Opening a fabric's NICs, and following their state. */
#include "transport/rails/rails.h"

#include "base/error.h"
#include "base/json.h"
#include "base/modules.h"
#include "base/random.h"
#include "base/thread.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_AUTOMATIC_THREADS = 4, WAKEUPS_PER_TURN = 64, MOST_PLACES = 64 };

const char *rails_module_obstacle(rails_module *module)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const void *table = NULL;
    if (!module->fabric && !module->obstacle[0]) {
        if (mw_module_load("fabric", module->name, &table) == MW_OK)
            module->fabric = table;
        else
            mw_copy_text(module->obstacle, sizeof module->obstacle, mw_last_error());
    }
    pthread_mutex_unlock(&lock);
    const mw_fabric_ops *fabric = module->fabric;
    return fabric ? fabric->obstacle() : module->obstacle;
}

/* ---- The NICs' state ------------------------------------------------------------------------ */

void rails_copy_states(rails_transport *rails, mw_nic_state *states)
{
    pthread_mutex_lock(&rails->state_lock);
    rails_set members = rails_topology_members(&rails->topology);
    for (unsigned nic = 0; nic < rails->nic_count; nic++)
        states[nic] = members & rails_bit(nic) ? rails->states[nic] : (mw_nic_state){0};
    pthread_mutex_unlock(&rails->state_lock);
}

static void announce_change(rails_transport *rails)
{
    atomic_fetch_add(&rails->state_changes, 1);
    rails_wake_links(rails);
    rails_tell_visitors_of_nics(rails);
}

static void on_events(mw_watch *watch, uint32_t events)
{
    rails_nic *nic = mw_container_of(watch, rails_nic, events);
    rails_transport *rails = nic->rails;
    bool gone = events & (EPOLLERR | EPOLLHUP);
    if (gone)
        mw_loop_unwatch(nic->loop, watch);
    if (!rails->fabric->take_events(nic->port) && !gone)
        return;
    mw_nic_state state = {0};
    if (!gone)
        rails->fabric->query(nic->port, &state);
    pthread_mutex_lock(&rails->state_lock);
    bool was_up = rails->states[nic - rails->nics].address_count > 0;
    rails->states[nic - rails->nics] = state;
    pthread_mutex_unlock(&rails->state_lock);
    if (was_up != (state.address_count > 0))
        rails_log(rails, was_up ? MW_LOG_WARNING : MW_LOG_INFO, "NIC %s is %s", nic->port->name,
                  was_up ? "down" : "up");
    announce_change(rails);
}

static void on_wakeups(mw_watch *watch, uint32_t events)
{
    rails_nic *nic = mw_container_of(watch, rails_nic, wakeups);
    if (events & (EPOLLERR | EPOLLHUP))
        mw_loop_unwatch(nic->loop, watch);
    void *links[WAKEUPS_PER_TURN];
    size_t count = nic->rails->fabric->take_wakeups(nic->port, links, WAKEUPS_PER_TURN);
    for (size_t i = 0; i < count; i++)
        rails_link_wake(links[i]);
}

mw_status rails_set_matrix(void *transport, const char *json)
{
    rails_transport *rails = transport;
    pthread_mutex_lock(&rails->state_lock);
    mw_status status = rails_topology_parse(&rails->topology, json, strlen(json));
    pthread_mutex_unlock(&rails->state_lock);
    if (status == MW_OK)
        announce_change(rails);
    return status;
}

json_t *rails_matrix(rails_transport *rails)
{
    mw_place places[MOST_PLACES];
    size_t count = rails->host->list_places(places, MOST_PLACES);
    pthread_mutex_lock(&rails->state_lock);
    json_t *matrix = rails_topology_describe(&rails->topology, places, count);
    pthread_mutex_unlock(&rails->state_lock);
    return matrix;
}

static json_t *describe_nic(const rails_nic *nic, const mw_nic_state *state, int numa_node)
{
    char address[INET6_ADDRSTRLEN] = "";
    if (state->address_count > 0)
        inet_ntop(AF_INET6, state->addresses[0].bytes, address, sizeof address);
    uint64_t settled = nic->bytes_settled; /* first, so that it cannot overtake */
    return json_pack("{s:s, s:b, s:s, s:i, s:I, s:I, s:I, s:I}", "name", nic->port->name, "up",
                     state->address_count > 0, "address", address, "numa_node", numa_node,
                     "link_bytes_per_s", (json_int_t)state->rate, "measured_bytes_per_s",
                     (json_int_t)nic->rate, "bytes_moved", (json_int_t)nic->bytes_moved,
                     "bytes_in_flight", (json_int_t)(nic->bytes_posted - settled));
}

char *rails_describe(void *transport)
{
    rails_transport *rails = transport;
    mw_nic_state states[MW_MAX_NICS] = {0};
    rails_copy_states(rails, states);
    json_t *nics = json_array();
    for (unsigned i = 0; i < rails->nic_count; i++)
        json_array_append_new(
            nics, describe_nic(&rails->nics[i], &states[i], rails->topology.sites[i].numa_node));
    return mw_json_text(json_pack("{s:o, s:o, s:I}", "nics", nics, "matrix", rails_matrix(rails),
                                  "rails", (json_int_t)rails->rail_count),
                        JSON_COMPACT);
}

/* ---- Opening and closing -------------------------------------------------------------------- */

static void release_page(rails_transport *rails, rails_window *window)
{
    if (!window)
        return;
    mw_memory page = window->range.memory;
    rails_remove_memory(rails, window);
    munmap(page.address, page.length);
}

void rails_close(void *transport)
{
    rails_transport *rails = transport;
    for (unsigned i = 0; i < rails->thread_count; i++)
        mw_loop_destroy(rails->loops[i]);
    release_page(rails, rails->beacon);
    release_page(rails, rails->scratch);
    for (unsigned i = 0; i < rails->nic_count; i++)
        rails->fabric->close(rails->nics[i].port);
    json_decref(rails->topology.matrix);
    mw_striped_lock_destroy(&rails->windows_lock);
    pthread_mutex_destroy(&rails->mooncake.lock);
    pthread_mutex_destroy(&rails->members_lock);
    pthread_mutex_destroy(&rails->state_lock);
    free(rails);
}

static mw_status open_nic(rails_transport *rails, const char *name)
{
    for (unsigned i = 0; i < rails->nic_count; i++) {
        if (strcmp(rails->nics[i].port->name, name) == 0)
            return MW_OK;
    }
    if (rails->nic_count == MW_MAX_NICS)
        return mw_fail(MW_ERR_LIMIT, "an engine has at most %d NICs", MW_MAX_NICS);
    rails_nic *nic = &rails->nics[rails->nic_count];
    mw_status status = rails->fabric->open(&rails->fabric_host, name, &nic->port);
    if (status != MW_OK)
        return mw_fail(status, "NIC %s: %s", name, mw_last_error());
    nic->rails = rails;
    nic->events.ready = on_events;
    nic->wakeups.ready = on_wakeups;
    rails->fabric->query(nic->port, &rails->states[rails->nic_count++]);
    rails_topology_add(&rails->topology, name, nic->port->sysfs_path);
    return MW_OK;
}

static size_t split_names(const char *list, char names[MW_MAX_NICS][MW_NIC_NAME_SIZE])
{
    static const char separators[] = ", \t";
    size_t count = 0;
    for (list += strspn(list, separators); *list && count < MW_MAX_NICS;
         list += strspn(list, separators)) {
        size_t length = strcspn(list, separators);
        mw_copy_text(names[count++], MW_MIN(length + 1, (size_t)MW_NIC_NAME_SIZE), list);
        list += length;
    }
    return count;
}

/* One bad NIC must not cost the others. */
static mw_status open_nics(rails_transport *rails)
{
    char names[MW_MAX_NICS][MW_NIC_NAME_SIZE];
    size_t count = split_names(rails->host->text_setting(rails->core, "nics"), names);
    if (count == 0)
        count = rails->fabric->list(&rails->fabric_host, names);
    char failure[512] = "";
    for (size_t i = 0; i < count; i++) {
        mw_status status = open_nic(rails, names[i]);
        if (status == MW_ERR_NO_MEMORY || status == MW_ERR_INVALID)
            return status;
        if (status != MW_OK && !*failure)
            mw_copy_text(failure, sizeof failure, mw_last_error());
    }
    if (rails->nic_count == 0)
        return mw_fail(MW_ERR_UNSUPPORTED, "%s", *failure ? failure : "it lists no NIC");
    if (*failure)
        rails_log(rails, MW_LOG_WARNING, "going on without %s", failure);
    return MW_OK;
}

static mw_status register_page(rails_transport *rails, mw_access access, rails_window **window)
{
    mw_memory page = {.length = (uint64_t)sysconf(_SC_PAGESIZE),
                      .access = access,
                      .cpu_accessible = true,
                      .writable = true,
                      .share_fd = -1};
    page.address =
        mmap(NULL, page.length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page.address == MAP_FAILED)
        return mw_fail_no_memory("a page");
    void *key = NULL;
    mw_status status = rails_add_memory(rails, &page, &key);
    *window = key;
    if (status == MW_OK)
        return MW_OK;
    munmap(page.address, page.length);
    return status == MW_ERR_NO_MEMORY ? status : MW_ERR_UNSUPPORTED;
}

static mw_status start_threads(rails_transport *rails)
{
    unsigned count = (unsigned)rails->host->number_setting(rails->core, "rail_threads");
    if (count == 0)
        count = MW_MIN(MW_MIN(mw_cpu_count(), rails->nic_count), MOST_AUTOMATIC_THREADS);
    mw_status status = MW_OK;
    while (status == MW_OK && rails->thread_count < count) {
        status = mw_loop_create("mw-rails", 0, &rails->loops[rails->thread_count]);
        rails->thread_count += status == MW_OK;
    }
    for (unsigned i = 0; i < rails->nic_count && status == MW_OK; i++) {
        rails_nic *nic = &rails->nics[i];
        nic->loop = rails->loops[i % count];
        status = mw_loop_watch(nic->loop, &nic->events, nic->port->event_fd, EPOLLIN);
        if (status == MW_OK)
            status = mw_loop_watch(nic->loop, &nic->wakeups, nic->port->wakeup_fd, EPOLLIN);
    }
    return status;
}

static void read_settings(rails_transport *rails)
{
    int64_t (*number)(const mw_core *, const char *) = rails->host->number_setting;
    rails->log_level = (mw_log_level)number(rails->core, "log_level");
    rails->slice_bytes = (uint32_t)number(rails->core, "slice_size");
    rails->queue_depth = (uint32_t)number(rails->core, "queue_depth");
    rails->queues = (uint32_t)number(rails->core, "queues_per_rail");
    rails->most_rails = (uint64_t)number(rails->core, "max_rails");
    rails->spin = number(rails->core, "spin");
    rails->rail_timeout = number(rails->core, "rail_timeout");
    rails->patience = number(rails->core, "connect_timeout") / 2; /* the rest is the next path's */
}

mw_status rails_open(const char *name, const mw_fabric_ops *fabric, const mw_transport_host *host,
                     mw_core *core, void **transport)
{
    rails_transport *rails = calloc(1, sizeof *rails);
    if (!rails)
        return mw_fail_no_memory("its state");
    rails->host = host;
    rails->core = core;
    rails->name = name;
    rails->fabric = fabric;
    rails->fabric_host =
        (mw_fabric_host){sizeof(mw_fabric_host), core,         host->number_setting,
                         host->text_setting,     mw_set_error, mw_random_id};
    rails->topology.sysfs = "/sys";
    read_settings(rails);
    pthread_mutex_init(&rails->state_lock, NULL);
    pthread_mutex_init(&rails->members_lock, NULL);
    mw_striped_lock_init(&rails->windows_lock);
    pthread_mutex_init(&rails->mooncake.lock, NULL);
    mw_list_init(&rails->mooncake.rails);
    mw_list_init(&rails->links);
    mw_list_init(&rails->visitors);
    mw_task_init(&rails->trimming, rails_trim);

    const char *matrix = host->text_setting(core, "nic_matrix");
    mw_status status = open_nics(rails);
    if (status == MW_OK)
        status = register_page(rails, MW_READ_WRITE, &rails->beacon);
    if (status == MW_OK)
        status = register_page(rails, MW_LOCAL_ONLY, &rails->scratch);
    if (status == MW_OK && *matrix)
        status = rails_topology_load(&rails->topology, matrix);
    if (status == MW_OK)
        status = start_threads(rails);
    if (status != MW_OK) {
        rails_close(rails);
        return status;
    }
    *transport = rails;
    return MW_OK;
}
