/* The system's own limits, set so that they show what a refusal costs. */
#ifndef TESTS_LIMITS_CAPS_H
#define TESTS_LIMITS_CAPS_H

#include "support/pair.h"

/* Lifts the cap on this process, and takes down the scene. */
#define CAPPED_TEST(name) TEST_WITH(name, NULL, lift_cap)
int lift_cap(void **state);

/* Lets a process have only so much more private memory, touched or not. A refusal that allocates
 * first then turns into MW_ERR_NO_MEMORY. */
void cap_memory(pid_t process, size_t more_bytes);

/* For this process and the targets that it starts next. Skips the test if they cannot be had. */
void need_descriptors(size_t count);

/* Address space that faults if it is read, for input that must be refused by its size alone. */
const void *unreadable_memory(void);

#endif
