#include "support/target.h"

#include "support/accelerator.h"
#include "support/child.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum { NOBODY = 65534 };

typedef enum verb { START, REGISTER, UNREGISTER, DISCONNECT, TAKE, COUNTERS, FORBID, WRITE } verb;

/* A command, which comes back with its results filled in. */
typedef struct exchange {
    verb verb;
    uint64_t offset, length, count, stride;
    mw_access access;
    target_habits habits;
    int64_t timeout_ms;
    char name[MW_NAME_SIZE];
    mw_status status;
    uint16_t port;
    received notification;
    mw_counters counters;
} exchange;

/* ---- In the target -------------------------------------------------------------------------- */

static mw_engine engine;
static uint8_t *memory;
static size_t memory_bytes;

static void become_nobody(void)
{
    if (setgid(NOBODY) != 0 || setuid(NOBODY) != 0)
        abort();
    prctl(PR_SET_DUMPABLE, 1); /* the change of user has cleared both */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static mw_status provide_memory(const exchange *command)
{
    void *address = (void *)(uintptr_t)command->offset; /* NOLINT(performance-no-int-to-ptr) */
    mw_status status = MW_OK;
    if (command->habits.allocated)
        status = mw_allocate(engine, command->length, NULL, &address);
    else if (*command->habits.vendor)
        address =
            simulated(command->habits.vendor)->adopt(0, CHILD_MEMORY_FD, command->length, address);
    else
        address =
            mmap(address, command->length, PROT_READ | PROT_WRITE, MAP_SHARED, CHILD_MEMORY_FD, 0);
    memory = address;
    memory_bytes = command->length;
    expect_races_on(memory, memory_bytes);
    if (status == MW_OK && command->access != 0)
        status = mw_register(engine, memory, memory_bytes, command->access);
    return status;
}

static mw_status start_engine(exchange *command, const char *protocol, const char *setting)
{
    if (command->habits.other_user)
        become_nobody();
    mw_engine_info info = MW_ENGINE_INFO;
    mw_status status =
        mw_engine_create(&MW_ENGINE_OPTIONS(.name = command->name, .protocol = protocol,
                                            .settings = SETTINGS(setting)),
                         &engine);
    if (status == MW_OK)
        status = provide_memory(command);
    if (status == MW_OK)
        status = mw_engine_query(engine, &info);
    if (status != MW_OK)
        fprintf(stderr, "target: %s\n", mw_last_error());
    memcpy(command->name, info.name, sizeof info.name);
    command->port = info.port;
    command->offset = (uintptr_t)memory;
    return status;
}

bool forbid_system_call(long system_call)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(rules), rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0;
}

static mw_status write_to_peer(const exchange *command)
{
    bool forever = command->length == 0;
    mw_entry entry = {memory, command->offset, forever ? memory_bytes : command->length};
    mw_peer peer = 0;
    mw_status status = mw_peer_open(engine, command->name, &peer);
    if (status != MW_OK || !forever)
        return status == MW_OK ? mw_write(engine, peer, &entry, 1) : status;
    for (;;) {
        if (mw_write(engine, peer, &entry, 1) != MW_OK)
            sleep_ms(1);
    }
}

static mw_status register_regions(const exchange *command)
{
    mw_region *regions = calloc(command->count, sizeof *regions);
    for (size_t i = 0; i < command->count; i++)
        regions[i] = (mw_region){memory + command->offset + i * command->stride, command->length,
                                 command->access, NULL};
    mw_status status = mw_register_batch(engine, regions, command->count);
    free(regions);
    return status;
}

static mw_status take(exchange *command)
{
    mw_notification *taken = NULL;
    mw_status status = mw_notification_take(engine, command->timeout_ms, &taken);
    if (status != MW_OK)
        return status;
    received *copy = &command->notification;
    snprintf(copy->sender, sizeof copy->sender, "%s", taken->sender);
    memcpy(copy->text, taken->data,
           taken->bytes < sizeof copy->text ? taken->bytes : sizeof copy->text - 1);
    copy->bytes = taken->bytes;
    mw_free(taken);
    return MW_OK;
}

static mw_status obey(exchange *command, char **argv)
{
    switch (command->verb) {
    case START:
        return start_engine(command, argv[2], argv[3]);
    case REGISTER:
        return register_regions(command);
    case UNREGISTER:
        return mw_unregister(engine, memory + command->offset, command->length,
                             command->timeout_ms);
    case DISCONNECT:
        return mw_disconnect(engine, command->name, command->timeout_ms);
    case TAKE:
        return take(command);
    case FORBID:
        return forbid_system_call(command->offset) ? MW_OK : MW_ERR_SYSTEM;
    case WRITE:
        return write_to_peer(command);
    case COUNTERS:
        command->counters = total_counters(engine, true);
        break;
    }
    return MW_OK;
}

void become_target_if_asked(int argc, char **argv)
{
    if (argc < 3 || strcmp(argv[1], "--target") != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* also when it has been left stopped */
    exchange command;
    while (recv(CHILD_COMMAND_FD, &command, sizeof command, 0) == sizeof command) {
        command.status = obey(&command, argv);
        send(CHILD_COMMAND_FD, &command, sizeof command, MSG_NOSIGNAL);
    }
    exit(mw_engine_destroy(engine) == MW_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* ---- In the test ---------------------------------------------------------------------------- */

static exchange ask(const target *peer, exchange command)
{
    assert_int_equal(send(peer->commands, &command, sizeof command, MSG_NOSIGNAL), sizeof command);
    assert_int_equal(recv(peer->commands, &command, sizeof command, 0), sizeof command);
    return command;
}

/* Finds the allocation among the target's descriptors, and maps it in place of our view. */
static void view_allocation(const target *peer)
{
    for (int number = 0; number < 4096; number++) {
        char path[64];
        char link[64] = "";
        snprintf(path, sizeof path, "/proc/%d/fd/%d", peer->process, number);
        if (readlink(path, link, sizeof link - 1) < 0 || !strstr(link, "moonwire-memory"))
            continue;
        int fd = open(path, O_RDWR | O_CLOEXEC);
        assert_ptr_equal(
            mmap(peer->memory, peer->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0),
            peer->memory);
        close(fd);
        return;
    }
    fail_msg("target %d has no allocation", peer->process);
}

static void spawn(target *peer, mw_access access)
{
    const char *arguments[] = {"--target", peer->protocol, peer->setting};
    peer->process = child_start(arguments, peer->memory_fd, &peer->commands);
    exchange command = {.verb = START,
                        .offset = peer->base,
                        .length = peer->bytes,
                        .access = access,
                        .habits = peer->habits};
    snprintf(command.name, sizeof command.name, "127.0.0.1:%u", peer->port);
    command = ask(peer, command);
    assert_ok(command.status);
    memcpy(peer->name, command.name, sizeof peer->name);
    peer->port = command.port;
    peer->base = command.offset;
    if (peer->habits.allocated)
        view_allocation(peer);
}

void target_start(target *peer, const char *protocol, size_t bytes, const char *setting)
{
    *peer =
        (target){.habits = peer->habits, .protocol = protocol, .setting = setting, .bytes = bytes};
    peer->memory_fd = memfd_create("target", MFD_CLOEXEC);
    assert_int_equal(ftruncate(peer->memory_fd, bytes), 0);
    peer->memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, peer->memory_fd, 0);
    assert_ptr_not_equal(peer->memory, MAP_FAILED);
    spawn(peer, 0);
}

void target_restart(target *peer)
{
    assert_int_equal(
        fallocate(peer->memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, peer->bytes), 0);
    spawn(peer, MW_READ_WRITE);
}

static void set_forwarding(const target *peer, const char *value)
{
    if (peer->forwarding != 0)
        assert_int_equal(pwrite(peer->forwarding, value, 1, 0), 1);
}

void target_finish(target *peer)
{
    int status = 0;
    if (peer->process != 0) {
        target_resume(peer);
        status = child_reap(&peer->process, peer->commands);
    }
    if (peer->forwarding != 0)
        close(peer->forwarding);
    if (peer->memory) {
        munmap(peer->memory, peer->bytes);
        close(peer->memory_fd);
        peer->memory = NULL;
    }
    assert_int_equal(status, 0); /* a sanitizer's findings show here */
}

void target_kill(target *peer)
{
    child_kill(&peer->process, peer->commands);
    set_forwarding(peer, "1");
}

void target_pause(const target *peer)
{
    child_pause(peer->process);
    set_forwarding(peer, "0");
}

void target_resume(const target *peer)
{
    assert_true(peer->process > 0);
    set_forwarding(peer, "1");
    kill(peer->process, SIGCONT);
}

mw_status target_register(const target *peer, size_t offset, size_t length, mw_access access)
{
    exchange command = {REGISTER, offset, length, .count = 1, .access = access};
    return ask(peer, command).status;
}

mw_status target_register_many(const target *peer, size_t count, size_t length, size_t stride)
{
    exchange command = {REGISTER, 0, length, count, stride, .access = MW_READ_WRITE};
    return ask(peer, command).status;
}

mw_status target_unregister(const target *peer, size_t offset, size_t length, int64_t timeout_ms)
{
    return ask(peer, (exchange){UNREGISTER, offset, length, .timeout_ms = timeout_ms}).status;
}

mw_status target_disconnect(const target *peer, const char *name, int64_t timeout_ms)
{
    exchange command = {.verb = DISCONNECT, .timeout_ms = timeout_ms};
    snprintf(command.name, sizeof command.name, "%s", name);
    return ask(peer, command).status;
}

mw_status target_take(const target *peer, int64_t timeout_ms, received *notification)
{
    exchange command = ask(peer, (exchange){.verb = TAKE, .timeout_ms = timeout_ms});
    *notification = command.notification;
    return command.status;
}

mw_counters target_counters(const target *peer)
{
    return ask(peer, (exchange){.verb = COUNTERS}).counters;
}

void target_forbid(const target *peer, long system_call)
{
    assert_ok(ask(peer, (exchange){FORBID, system_call}).status);
}

void target_write_forever(const target *peer, const char *name, uint64_t remote)
{
    exchange command = {WRITE, remote};
    snprintf(command.name, sizeof command.name, "%s", name);
    assert_int_equal(send(peer->commands, &command, sizeof command, MSG_NOSIGNAL), sizeof command);
}

mw_status target_write_word(const target *peer, const char *name, uint64_t remote)
{
    exchange command = {WRITE, remote, sizeof(uint64_t)};
    snprintf(command.name, sizeof command.name, "%s", name);
    return ask(peer, command).status;
}
