#include "ep/area.h"

#include "base/error.h"

#include <stdio.h>

mw_status ep_area_make(mw_engine engine, mw_site site, size_t bytes, mw_access access,
                       ep_area *area)
{
    char location[2 * MW_LABEL_SIZE] = "cpu";
    if (site.device)
        snprintf(location, sizeof location, "%s:%d", site.device->name, site.index);
    void *base = NULL;
    mw_status status = mw_allocate(engine, bytes, site.device ? location : NULL, &base);
    if (status != MW_OK)
        return mw_fail(status, "no room for %zu bytes of tokens: %s", bytes, mw_last_error());
    status = mw_register_batch(engine, &(mw_region){base, bytes, access, location}, 1);
    if (status == MW_OK)
        *area = (ep_area){base, bytes};
    else
        mw_deallocate(engine, base);
    return status;
}

void ep_area_free(mw_engine engine, ep_area *area)
{
    if (area->base && mw_unregister(engine, area->base, 0, 0) == MW_OK)
        mw_deallocate(engine, area->base);
    *area = (ep_area){0};
}

ep_berth ep_area_offer(const ep_area *area, mw_site site)
{
    ep_berth berth = {.address = (uintptr_t)area->base, .bytes = area->bytes};
    if (!site.device)
        return berth;
    mw_copy_text(berth.device, sizeof berth.device, site.device->name);
    berth.index = (uint32_t)site.index;
    mw_memory memory = {area->base, area->bytes, .device = site.device, .index = site.index};
    mw_ipc_handle handle = {0};
    if (site.device->export_handle && !site.device->export_handle(&memory, &handle)) {
        berth.handle_bytes = handle.size;
        berth.handle_base = handle.base;
        memcpy(berth.handle, handle.bytes, sizeof berth.handle);
    }
    return berth;
}

/* ---- Windows -------------------------------------------------------------------------------- */

static void unmap(ep_window *window)
{
    if (window->lease)
        mw_lease_release(window->engine, window->lease);
    if (window->allocation)
        window->site.device->close_handle(window->site.index, window->allocation);
    window->lease = 0;
    window->base = window->allocation = NULL;
}

static char *map_host(ep_window *window)
{
    void *base = NULL;
    mw_peer_map(window->engine, window->peer, window->berth.address, window->berth.bytes,
                MW_READ_WRITE, &window->lease, &base);
    return base;
}

static char *map_device(ep_window *window)
{
    const ep_berth *berth = &window->berth;
    if (window->is_in_own_process) /* which cannot open its own handles */
        return berth->index == (uint32_t)window->site.index ? mw_pointer(berth->address) : NULL;
    mw_ipc_handle handle = {.base = berth->handle_base, .size = berth->handle_bytes};
    memcpy(handle.bytes, berth->handle, sizeof handle.bytes);
    void *allocation = NULL;
    if (handle.size == 0 ||
        window->site.device->open_handle(window->site.index, &handle, &allocation))
        return NULL;
    window->allocation = allocation;
    return (char *)allocation + (berth->address - berth->handle_base);
}

static void remap(void *argument)
{
    ep_window *window = argument;
    const mw_device_ops *device = window->site.device;
    mw_engine engine = window->engine;
    unmap(window);
    if (window->berth.address && strcmp(window->berth.device, device ? device->name : "") == 0)
        window->base = device ? map_device(window) : map_host(window);
    atomic_store(&window->with_worker, false);
    mw_engine_wake(engine);
}

bool ep_window_faces(ep_window *window, const ep_berth *berth, mw_site site, mw_workers *workers)
{
    if (atomic_load(&window->with_worker))
        return false;
    if (window->berth.address == berth->address)
        return true;
    window->berth = *berth;
    window->site = site;
    atomic_store(&window->with_worker, true);
    if (mw_workers_run(workers, remap, window) == MW_OK)
        return false;
    unmap(window);
    atomic_store(&window->with_worker, false);
    return true;
}

bool ep_window_shuts(ep_window *window, mw_workers *workers)
{
    return !atomic_load(&window->with_worker) &&
           ep_window_faces(window, &(ep_berth){0}, window->site, workers);
}

void ep_window_close(ep_window *window)
{
    if (!atomic_load(&window->with_worker))
        unmap(window);
}
