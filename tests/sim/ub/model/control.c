#include "control.h"

#include "fabric.h"
#include "object.h"

#include <unistd.h>

static atomic_long calls_until_fault;
static const char *_Atomic failed_call;
static atomic_long live_objects;

static port *attach_port(const char *device)
{
    if (!fabric_attach())
        misuse("cannot open the fabric in SIM_DIR");
    return &fabric->ports[device_named(device)];
}

static void set_fault(atomic_uint *changes, bool present)
{
    unsigned before = *changes;
    if (before % 2 == present || !atomic_compare_exchange_strong(changes, &before, before + 1))
        return;
    fabric->fault_changes++;
    /* A connection wakes the process's engine, which looks for changes in every round. */
    for (uint32_t process = fabric->last_process; process > 0; process--) {
        int fd = fabric_connect(process);
        if (fd >= 0)
            close(fd);
    }
}

void sim_ub_set_port(const char *device, bool up)
{
    HOLD_LOCK();
    set_fault(&attach_port(device)->state_changes, !up);
    fabric_detach();
}

void sim_ub_set_lossy(const char *device, bool lossy)
{
    HOLD_LOCK();
    set_fault(&attach_port(device)->loss_changes, lossy);
    fabric_detach();
}

uint64_t sim_ub_bytes(const char *device)
{
    HOLD_LOCK();
    uint64_t bytes = attach_port(device)->bytes;
    fabric_detach();
    return bytes;
}

void sim_ub_fail_call(long nth)
{
    if (nth > 0)
        failed_call = NULL;
    calls_until_fault = nth;
}

const char *sim_ub_failed_call(void)
{
    return failed_call;
}

bool fault_strikes(const char *call)
{
    if (calls_until_fault <= 0 || --calls_until_fault != 0)
        return false;
    failed_call = call;
    errno = EIO;
    return true;
}

void count_live_objects(long change)
{
    live_objects += change;
}

long sim_ub_live_objects(void)
{
    return live_objects;
}
