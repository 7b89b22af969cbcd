/* The benchmark's target, and the orders that an initiator gives it.
 *
 * The target fills and hashes its buffer itself, so that a fault in the engine cannot hide by
 * being made both ways. An order is a notification. The answer goes into the target's second
 * region, which the initiator polls: the target need not be able to connect back. */
#ifndef MOONWIRE_BENCH_TARGET_H
#define MOONWIRE_BENCH_TARGET_H

#include "bench/options.h"

#include <sys/types.h>

typedef enum order_verb { ORDER_FILL = 1, ORDER_HASH = 2 } order_verb;

/* Little-endian, like the answer. Both verbs apply to the buffer's first `bytes`. */
typedef struct order {
    uint64_t id;
    uint64_t verb;
    uint64_t seed;
    uint64_t bytes;
} order;

typedef struct answer {
    uint64_t id;
    uint64_t hash;
} answer;

/* An answer goes in slot `id % ANSWER_SLOTS`. */
enum { ANSWER_SLOTS = 256 };

/* Serves until SIGINT or SIGTERM. */
bool run_target(const bench_options *options);

typedef struct own_target {
    pid_t process;
    int lifeline; /* the target ends when this closes, however we end */
    char name[MW_NAME_SIZE];
} own_target;

/* Forks, so it must come before any engine. */
bool start_own_target(const bench_options *options, own_target *target);
void stop_own_target(const own_target *target);

#endif
