#include "ep/rig/ranks.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { PART_BYTES = 512, SECONDS_ALLOWED = 240 };

typedef enum fate { PLAYS, DIES, IS_REPLACED } fate;

typedef struct seat {
    atomic_int pid;
    _Atomic fate fate;
    atomic_bool is_stopped;
    atomic_uint barriers; /* that it has reached */
    char part[PART_BYTES];
} seat;

const char *ep_protocol, *ep_device, *ep_way;
int ep_device_count;

static seat *seats;
static void **allocations;
static size_t allocation_count;

void barrier(rank *self)
{
    unsigned reached = atomic_fetch_add(&seats[self->number].barriers, 1) + 1;
    for (seat *other = seats; other < seats + self->count; other++) {
        while (other->barriers < reached && other->fate != DIES)
            sleep_ms(1);
    }
}

mw_status gather(void *self, const void *own, void *all, size_t bytes)
{
    rank *among = self;
    assert_in_range(bytes, 1, PART_BYTES);
    memcpy(seats[among->number].part, own, bytes);
    barrier(among);
    for (int number = 0; number < among->count; number++) {
        if (seats[number].fate != DIES)
            memcpy((char *)all + number * bytes, seats[number].part, bytes);
    }
    barrier(among);
    return MW_OK;
}

void meet(rank *self)
{
    assert_ok(mw_ep_meet(self->ep, gather, self));
    for (int number = 0; number < self->count; number++)
        self->mask[number] = 1;
}

_Noreturn void die(rank *self, bool is_replaced)
{
    seats[self->number].fate = is_replaced ? IS_REPLACED : DIES;
    for (;;)
        raise(SIGKILL);
}

void await_stop(int number)
{
    assert_eventually(seats[number].is_stopped);
}

void thaw(int number)
{
    seats[number].is_stopped = false;
    kill(seats[number].pid, SIGCONT);
}

void *allocate(rank *self, size_t bytes)
{
    void *memory = NULL;
    if (self->memory) {
        assert_ok(mw_allocate(self->memory, bytes, self->location, &memory));
        assert_ok(mw_register_batch(self->memory,
                                    &(mw_region){memory, bytes, MW_LOCAL_ONLY, self->location}, 1));
        return memory;
    }
    allocations = realloc(allocations, ++allocation_count * sizeof *allocations);
    return allocations[allocation_count - 1] = calloc(1, bytes);
}

void copy(const rank *self, void *to, const void *from, size_t bytes)
{
    if (bytes > 0 && self->memory)
        assert_ok(mw_copy(self->memory, to, from, bytes));
    else if (bytes > 0)
        memcpy(to, from, bytes);
}

static void perform(rank *self, void (*script)(rank *self))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("CMOCKA_TEST_ABORT", "1", true);
    for (int signal_number = 1; signal_number <= SIGSYS; signal_number++)
        signal(signal_number, SIG_DFL);
    alarm(SECONDS_ALLOWED);
    seats[self->number].pid = getpid();
    snprintf(self->location, sizeof self->location, "cpu");
    if (ep_device) {
        snprintf(self->location, sizeof self->location, "%.8s:%d", ep_device,
                 self->number % ep_device_count % 100);
        assert_ok(mw_engine_create(&MW_ENGINE_OPTIONS(.protocol = "tcp"), &self->memory));
    }
    assert_ok(mw_ep_create(&MW_EP_OPTIONS(.rank = self->number, .ranks = self->count,
                                          .protocol = ep_protocol,
                                          .settings = SETTINGS("log_level=error")),
                           &self->ep));
    if (!self->is_replacement)
        meet(self);
    script(self);
    if (self->ep)
        assert_ok(mw_ep_destroy(self->ep));
    if (self->memory)
        assert_ok(mw_engine_destroy(self->memory));
    while (allocation_count > 0)
        free(allocations[--allocation_count]);
    exit(EXIT_SUCCESS);
}

static pid_t start(rank self, void (*script)(rank *self))
{
    fflush(NULL);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0)
        perform(&self, script);
    return pid;
}

void play(int ranks, void (*script)(rank *self))
{
    seats = mmap(NULL, MOST_RANKS * sizeof *seats, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pids[MOST_RANKS] = {0};
    for (int number = 0; number < ranks; number++)
        pids[number] = start((rank){number, ranks}, script);
    int failed = -1;
    int status = 0;
    for (pid_t pid = 0; failed < 0 && (pid = waitpid(-1, &status, WUNTRACED)) > 0;) {
        int number = 0;
        while (pids[number] != pid)
            number++;
        seats[number].is_stopped = WIFSTOPPED(status);
        if (WIFSTOPPED(status))
            continue;
        pids[number] = 0;
        if (seats[number].fate == IS_REPLACED) {
            seats[number].fate = PLAYS;
            pids[number] = start((rank){number, ranks, .is_replacement = true}, script);
        } else if (status != 0 && seats[number].fate != DIES) {
            failed = number;
        }
    }
    for (int number = 0; number < ranks; number++) {
        if (pids[number] && kill(pids[number], SIGKILL) == 0)
            waitpid(pids[number], NULL, 0);
    }
    munmap(seats, MOST_RANKS * sizeof *seats);
    if (failed >= 0)
        fail_msg("rank %d of %d ended with wait status %#x", failed, ranks, status);
}
