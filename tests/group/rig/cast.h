/* Ranks as child processes. The test's own process conducts: it never starts the library, so it can
 * fork, and a rank can be told to run any function of the program. Such a script may assert. */
#ifndef TESTS_GROUP_CAST_H
#define TESTS_GROUP_CAST_H

#include "group/rig/trial.h"

#include <signal.h>

/* Where silence is tested. Elsewhere the timeout outlasts every wait, so it rescues no test. */
#define SHORT_TIMEOUT_MS ((int64_t)3000)
#define LONG_TIMEOUT_MS ((int64_t)600000)

/* What a script is told. Each gives the fields its own meaning. */
typedef struct cue {
    rank_set ranks;
    trial trial;
    mw_status status;
    int64_t number;
} cue;

typedef void script(const cue *told);

/* What a process shares with the conductor. */
typedef struct board {
    int32_t mask[MOST_RANKS];
    uint64_t answer;
    char host[32]; /* for its member, unless "" */
    char store[MW_NAME_SIZE + MW_LABEL_SIZE];
} board;

extern board *boards; /* one for each process */

#define GROUP_TEST(name) TEST_WITH(name, NULL, dismiss_all)
int dismiss_all(void **state);

/* Sets of processes look like sets of ranks. A process's number is usually its rank. */
void recruit(int process);
pid_t pid_of(int process);

/* Awaiting fails the test if a script fails or hangs. */
void begin(rank_set processes, script *part, cue told);
void await(rank_set processes);
void perform(rank_set processes, script *part, cue told);
#define BEGIN(processes, part, ...) begin(processes, part, (cue){__VA_ARGS__})
#define PERFORM(processes, part, ...) perform(processes, part, (cue){__VA_ARGS__})

/* The first two wait for the signal to take effect. With 0 they expect it from elsewhere. */
void kill_process(int process, int signal);
void stop_process(int process, int signal);
void resume_process(int process);

/* Lets them destroy their members and exit, and asserts that they did so cleanly. */
void dismiss(rank_set processes);

#endif
