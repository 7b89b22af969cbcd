/* The UB module, for `with-sim ub`, on the simulator's do-nothing mode. */
#include "rails.h"

#include <stdlib.h>

const char *prepare_fabric(int count, char **arguments)
{
    (void)count, (void)arguments;
    setenv("SIM_UB_MODE", "nothing", 1);
    return "ub";
}
