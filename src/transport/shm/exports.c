/* Letting guests map our allocations, and getting them out again.
 *
 * A guest copies without asking us, and may be stopped in the middle. So it says in shared memory
 * which grant it is using, and a region is not ours again until no guest says so of it. */
#include "base/error.h"
#include "transport/shm/guest.h"
#include "transport/shm/notes.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LONGEST_PAUSE_US 5000U

typedef struct shm_export {
    mw_memory memory;
    atomic_bool open;
    bool withdrawn;
    mw_list grants;
} shm_export;

typedef struct grant_record {
    shm_guest *guest;
    const shm_export *export;
    mw_list in_export;
    unsigned number;
    bool revoked;
} grant_record;

mw_status shm_add_memory(void *transport, const mw_memory *memory, void **key)
{
    shm_transport *shm = transport;
    if (memory->share_fd < 0 || memory->access == MW_LOCAL_ONLY || !shm->direct)
        return MW_OK;
    shm_export *export = malloc(sizeof *export);
    if (!export)
        return mw_fail_no_memory("its record");
    *export = (shm_export){.memory = *memory};
    mw_list_init(&export->grants);
    uint64_t start = (uintptr_t)memory->address;
    mw_write_lock(&shm->lock);
    bool added = shm_ranges_add(&shm->exports, (shm_range){start, start + memory->length, export});
    atomic_store(&shm->export_count, shm->exports.count);
    mw_write_unlock(&shm->lock);
    if (!added) {
        free(export);
        return mw_fail_no_memory("its record");
    }
    *key = export;
    return MW_OK;
}

void shm_open_memory(void *key)
{
    atomic_store(&((shm_export *)key)->open, true);
}

/* ---- Granting ------------------------------------------------------------------------------- */

/* An allocation may be registered more than once; the widest access counts. */
static shm_export *widest_export(const shm_ranges *exports, const mw_entry *span, shm_range *range)
{
    shm_export *widest = NULL;
    for (const shm_range *at = shm_ranges_find(exports, span->remote, span->length); at;
         at = shm_ranges_twin(exports, at)) {
        shm_export *export = at->value;
        *range = *at;
        if (atomic_load(&export->open) &&
            (!widest || export->memory.access >= widest->memory.access))
            widest = export;
    }
    return widest;
}

static shm_export *ungranted_export(const shm_guest *guest, const mw_entry *span, shm_range *range)
{
    shm_export *export = widest_export(&guest->shm->exports, span, range);
    for (const shm_range *at = shm_ranges_find(&guest->grants, span->remote, span->length); at;
         at = shm_ranges_twin(&guest->grants, at)) {
        if (((const grant_record *)at->value)->export == export)
            return NULL;
    }
    return export;
}

static bool send_grant(const shm_guest *guest, const mw_memory *memory, unsigned number)
{
    shm_note note = {.type = SHM_GRANT,
                     .address = (uintptr_t)memory->address,
                     .length = memory->length,
                     .number = number,
                     .writable = memory->access == MW_READ_WRITE};
    if (note.writable)
        return shm_send_note(guest->socket, note, &memory->share_fd, 1);
    /* The kernel refuses to map a descriptor that was opened like this for writing. */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memory->share_fd);
    int read_only = open(path, O_RDONLY | O_CLOEXEC);
    if (read_only < 0)
        return false;
    bool sent = shm_send_note(guest->socket, note, &read_only, 1);
    close(read_only);
    return sent;
}

/* One that both ends are done with, or SHM_MAX_GRANTS. */
static unsigned lowest_free_number(const shm_guest *guest)
{
    for (unsigned word = 0; word < MW_COUNT_OF(guest->numbers_taken); word++) {
        for (uint64_t bits = ~guest->numbers_taken[word]; bits; bits &= bits - 1) {
            unsigned number = word * 64 + (unsigned)__builtin_ctzll(bits);
            if (atomic_load(&shm_area_of(guest)->grants[number].state) == SHM_GRANT_FREE)
                return number;
        }
    }
    return SHM_MAX_GRANTS;
}

static void forget_grant(grant_record *record)
{
    shm_guest *guest = record->guest;
    guest->numbers_taken[record->number / 64] &= ~(UINT64_C(1) << record->number % 64);
    shm_ranges_remove(&guest->grants, (uintptr_t)record->export->memory.address, record);
    mw_list_remove(&record->in_export);
    free(record);
}

/* Under the write lock. If anything fails, the guest goes on asking us to copy. */
static bool grant(shm_guest *guest, shm_export *export, shm_range range)
{
    unsigned number = lowest_free_number(guest);
    grant_record *record = number < SHM_MAX_GRANTS ? malloc(sizeof *record) : NULL;
    if (!record)
        return false;
    *record = (grant_record){.guest = guest, .export = export, .number = number};
    mw_list_append(&export->grants, &record->in_export);
    guest->numbers_taken[number / 64] |= UINT64_C(1) << number % 64;
    range.value = record;
    atomic_uint *state = &shm_area_of(guest)->grants[number].state;
    atomic_store(state, SHM_GRANT_ACTIVE);
    if (shm_ranges_add(&guest->grants, range) && send_grant(guest, &export->memory, number))
        return true;
    atomic_store(state, SHM_GRANT_FREE);
    forget_grant(record);
    return false;
}

bool shm_grant_for(shm_guest *guest, const mw_entry *spans, uint32_t count)
{
    shm_transport *shm = guest->shm;
    if (!guest->direct || atomic_load(&shm->export_count) == 0)
        return false;
    bool granted = false;
    shm_range range = {0};
    mw_read_lock(&shm->lock);
    for (uint32_t i = 0; i < count; i++) {
        if (shm_range_holds(&range, spans[i].remote, spans[i].length) ||
            !ungranted_export(guest, &spans[i], &range))
            continue;
        mw_read_unlock(&shm->lock);
        mw_write_lock(&shm->lock);
        shm_export *export = ungranted_export(guest, &spans[i], &range);
        granted |= export && grant(guest, export, range);
        mw_write_unlock(&shm->lock);
        mw_read_lock(&shm->lock);
    }
    mw_read_unlock(&shm->lock);
    return granted;
}

/* ---- Revoking. All under the write lock, but for the entry points. --------------------------- */

/* Both signs come only after the last of the peer's threads has stopped. A forked child can keep
 * the socket open, and not every peer has a process that we can see. */
static bool has_hung_up(const shm_guest *guest)
{
    struct pollfd signs[] = {{.fd = guest->socket}, {.fd = guest->process_fd, .events = POLLIN}};
    return poll(signs, 2, 0) > 0 && ((signs[0].revents & POLLHUP) || (signs[1].revents & POLLIN));
}

static bool is_in_use(const shm_guest *guest, unsigned number)
{
    const shm_area *area = shm_area_of(guest);
    bool in_use = atomic_load(&area->grants[number].leases) > 0;
    for (unsigned i = 0; i < guest->lane_count; i++)
        in_use |= atomic_load(&area->rings[i].copying) == number + 1;
    return in_use && !has_hung_up(guest);
}

static void revoke_grant(shm_guest *guest, grant_record *record)
{
    if (record->revoked)
        return;
    record->revoked = true;
    shm_area *area = shm_area_of(guest);
    atomic_store(&area->grants[record->number].state, SHM_GRANT_REVOKED);
    /* An idle guest would otherwise keep the pages alive. */
    shm_send_note(guest->socket, (shm_note){.type = SHM_REVOKED}, NULL, 0);
}

/* Revokes the grant, and forgets it if the guest has left, or `regardless`. Returns whether it
 * remains. */
static bool shut_out(grant_record *record, bool regardless)
{
    revoke_grant(record->guest, record);
    bool remains = !regardless && is_in_use(record->guest, record->number);
    if (!remains)
        forget_grant(record);
    return remains;
}

static void free_if_gone(shm_guest *guest)
{
    if (!guest->retired || guest->grants.count > 0)
        return;
    mw_list_remove(&guest->node);
    if (guest->socket >= 0)
        close(guest->socket);
    if (guest->process_fd >= 0)
        close(guest->process_fd);
    mw_shared_unmap(&guest->area);
    mw_shared_unmap(&guest->presence);
    free(guest->grants.items);
    free(guest);
}

/* Returns the process of a guest that has not left, or -1. */
static pid_t clear_export(shm_export *export, bool regardless)
{
    pid_t lingering = -1;
    mw_list_for_each (node, &export->grants) {
        grant_record *record = mw_container_of(node, grant_record, in_export);
        shm_guest *guest = record->guest;
        if (shut_out(record, regardless))
            lingering = guest->process;
        free_if_gone(guest);
    }
    return lingering;
}

/* Shuts the retired guests out of everything. Returns the process of one of `visit` that has not
 * left, or -1. */
static pid_t sweep_retired(shm_transport *shm, const mw_visit *visit, bool regardless)
{
    pid_t lingering = -1;
    mw_list_for_each (node, &shm->retired_guests) {
        shm_guest *guest = mw_container_of(node, shm_guest, node);
        for (size_t i = guest->grants.count; i-- > 0;) {
            if (shut_out(guest->grants.items[i].value, regardless) && guest->visit == visit)
                lingering = guest->process;
        }
        free_if_gone(guest);
    }
    return lingering;
}

static void withdraw(shm_transport *shm, shm_export *export)
{
    if (!export || export->withdrawn)
        return;
    export->withdrawn = true;
    shm_ranges_remove(&shm->exports, (uintptr_t) export->memory.address, export);
    atomic_store(&shm->export_count, shm->exports.count);
}

static mw_status await_departure(shm_transport *shm, shm_export *export, const mw_visit *visit,
                                 int64_t deadline)
{
    for (useconds_t pause = 20;; pause = MW_MIN(2 * pause, LONGEST_PAUSE_US)) {
        mw_write_lock(&shm->lock);
        withdraw(shm, export);
        pid_t lingering = export ? clear_export(export, false) : sweep_retired(shm, visit, false);
        mw_write_unlock(&shm->lock);
        if (lingering < 0)
            return MW_OK;
        if (mw_now() >= deadline || shm->host->is_closing(shm->core))
            return mw_fail(MW_ERR_BUSY,
                           "process %d on this machine holds a lease on the memory, or was "
                           "stopped while copying; it must go on, or end",
                           lingering);
        usleep(pause);
    }
}

mw_status shm_drain(void *transport, void *key, int64_t deadline)
{
    return await_departure(transport, key, NULL, deadline);
}

mw_status shm_drain_visit(void *transport, const mw_visit *visit, int64_t deadline)
{
    return await_departure(transport, NULL, visit, deadline);
}

/* Grants remain only when the engine ends. Its allocations then go too, and a guest's late copy
 * lands in pages that nobody else has. */
void shm_remove_memory(void *transport, void *key)
{
    shm_transport *shm = transport;
    if (!key)
        return;
    mw_write_lock(&shm->lock);
    withdraw(shm, key);
    clear_export(key, true);
    mw_write_unlock(&shm->lock);
    free(key);
}

void shm_see_off(shm_guest *guest)
{
    shm_transport *shm = guest->shm;
    mw_write_lock(&shm->lock);
    guest->retired = true;
    mw_list_append(&shm->retired_guests, &guest->node);
    sweep_retired(shm, NULL, false);
    mw_write_unlock(&shm->lock);
}

void shm_free_guests(shm_transport *shm)
{
    sweep_retired(shm, NULL, true);
}
