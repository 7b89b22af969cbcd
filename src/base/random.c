#include "base/random.h"

#include "base/clock.h"

#include <stdatomic.h>
#include <sys/random.h>
#include <unistd.h>

/* For sandboxes that forbid getrandom(): unique, though guessable. */
static uint64_t id_from_time(void)
{
    static atomic_uint_fast64_t calls;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t when = (uint64_t)(now.tv_sec * MW_SECOND + now.tv_nsec);
    uint64_t who = ((uint64_t)getpid() << 32) + atomic_fetch_add(&calls, 1);
    return when ^ (who * UINT64_C(0x9e3779b97f4a7c15));
}

uint64_t mw_random_id(void)
{
    uint64_t id = 0;
    while (id == 0) {
        if (getrandom(&id, sizeof id, GRND_NONBLOCK) != sizeof id)
            id = id_from_time();
    }
    return id;
}
