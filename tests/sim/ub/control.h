/* What tests can do to the simulated Unified Bus. Both fronts export it.
 *
 * SIM_DIR         An existing folder. The processes that share it share a fabric.
 * SIM_UB_DEVICES  How many devices there are, named from urma0: 0 to 64, and 4 if unset.
 * SIM_UB_MODE     With "nothing", requests move no bytes and are complete once posted. */
#ifndef SIM_UB_CONTROL_H
#define SIM_UB_CONTROL_H

#include <stdbool.h>
#include <stdint.h>

/* For the whole fabric. Raises an event in every context on the device. Requests from or to a
 * port that is down end in URMA_CR_ACK_TIMEOUT_ERR. */
void sim_ub_set_port(const char *device, bool up);

/* The same failures, with no event and a port that still looks active. */
void sim_ub_set_lossy(const char *device, bool lossy);

/* Moved by the successful requests that any process posted on the device. */
uint64_t sim_ub_bytes(const char *device);

/* This process's nth fallible urma_* call from now fails and does nothing; 0 disarms. A poll, wait
 * or flush with nothing to return does not count. */
void sim_ub_fail_call(long nth);

/* The call that was made to fail since the last arming, or NULL. */
const char *sim_ub_failed_call(void);

/* What this process has yet to release, lists and urma_init() included. */
long sim_ub_live_objects(void);

#endif
