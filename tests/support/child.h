/* Another run of the test's own program, which obeys commands from a socket. */
#ifndef TESTS_SUPPORT_CHILD_H
#define TESTS_SUPPORT_CHILD_H

#include "support/check.h"

/* Where the child finds its end of the socket, and the memory that it shares with the test. */
enum { CHILD_COMMAND_FD = 100, CHILD_MEMORY_FD = 101 };

/* The arguments end at the first NULL. `commands` gets our end of the socket. */
pid_t child_start(const char *const arguments[3], int memory_fd, int *commands);

/* Returns once it has stopped. */
void child_pause(pid_t process);

/* Both close the socket, which tells the child to exit, wait for its end, and zero `process`. The
 * first gives the wait status. */
int child_reap(pid_t *process, int commands);
void child_kill(pid_t *process, int commands);

#endif
