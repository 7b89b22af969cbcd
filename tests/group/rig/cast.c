#include "group/rig/cast.h"

#include "group/rig/rank.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* A script may be hundreds of calls, under a sanitizer or in an emulator. */
enum { SCRIPT_PATIENCE_MS = 6 * PATIENCE_MS };

typedef struct order {
    script *part; /* NULL to exit */
    cue told;
} order;

static struct {
    pid_t pid;
    int channel;
} cast[MOST_RANKS];
static rank_set alive, busy;

board *boards;

static void obey(int process, int channel)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* also when it has been left stopped */
    /* Or a failed assertion would go on to the next test, in this process too. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for_each_rank(other, alive) close(cast[other].channel);
    me.board = &boards[process];
    order next;
    while (recv(channel, &next, sizeof next, 0) == sizeof next && next.part) {
        next.part(&next.told);
        send(channel, "", 1, MSG_NOSIGNAL);
    }
    if (me.member)
        assert_ok(mw_member_destroy(me.member));
    exit(EXIT_SUCCESS);
}

void recruit(int process)
{
    if (!boards)
        boards = mmap(NULL, MOST_RANKS * sizeof *boards, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(boards, MAP_FAILED);
    assert_false(has_rank(alive, process));
    boards[process] = (board){0};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    fflush(NULL);
    pid_t pid = fork();
    assert_true(pid >= 0);
    close(ends[pid != 0]);
    if (pid == 0)
        obey(process, ends[1]);
    cast[process].pid = pid;
    cast[process].channel = ends[0];
    alive |= ONE(process);
}

pid_t pid_of(int process)
{
    assert_true(has_rank(alive, process));
    return cast[process].pid;
}

void begin(rank_set processes, script *part, cue told)
{
    assert_true((processes & alive & ~busy) == processes);
    order next = {part, told};
    busy |= processes;
    for_each_rank(process, processes) send(cast[process].channel, &next, sizeof next, MSG_NOSIGNAL);
}

static int await_change(int process, int options)
{
    int status = 0;
    int64_t until = now_ms() + SCRIPT_PATIENCE_MS;
    while (waitpid(cast[process].pid, &status, options | WNOHANG) == 0) {
        if (now_ms() > until)
            kill(cast[process].pid, SIGKILL);
        sleep_ms(1);
    }
    if (!WIFSTOPPED(status)) {
        close(cast[process].channel);
        alive &= ~ONE(process);
        busy &= ~ONE(process);
    }
    return status;
}

void await(rank_set processes)
{
    while (busy & processes) {
        struct pollfd channels[MOST_RANKS];
        for (int i = 0; i < MOST_RANKS; i++)
            channels[i] =
                (struct pollfd){has_rank(busy & processes, i) ? cast[i].channel : -1, POLLIN};
        if (poll(channels, MOST_RANKS, SCRIPT_PATIENCE_MS) == 0)
            fail_msg("processes %#llx hang", (unsigned long long)(busy & processes));
        for_each_rank(process, processes)
        {
            if (!channels[process].revents)
                continue;
            if (recv(cast[process].channel, &(char){0}, 1, 0) != 1)
                fail_msg("process %d died in its script, with wait status %#x", process,
                         await_change(process, 0));
            busy &= ~ONE(process);
        }
    }
}

void perform(rank_set processes, script *part, cue told)
{
    begin(processes, part, told);
    await(processes);
}

void kill_process(int process, int signal)
{
    kill(pid_of(process), signal);
    int status = await_change(process, 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void stop_process(int process, int signal)
{
    kill(pid_of(process), signal);
    int status = await_change(process, WUNTRACED);
    assert_true(WIFSTOPPED(status));
}

void resume_process(int process)
{
    kill(pid_of(process), SIGCONT);
}

static bool exit_cleanly(rank_set processes)
{
    bool cleanly = true;
    for_each_rank(process, processes)
    {
        resume_process(process);
        send(cast[process].channel, &(order){0}, sizeof(order), MSG_NOSIGNAL);
    }
    for_each_rank(process, processes) cleanly &= await_change(process, 0) == 0;
    return cleanly;
}

void dismiss(rank_set processes)
{
    assert_true(exit_cleanly(processes));
}

int dismiss_all(void **state)
{
    if (busy) { /* the test has failed */
        for_each_rank(process, alive) kill(cast[process].pid, SIGKILL);
    }
    /* The store's keeper goes last. */
    bool cleanly = exit_cleanly(alive & ~(ONE(0) | ONE(KEEPER)));
    return exit_cleanly(alive) && cleanly ? 0 : -1;
}
