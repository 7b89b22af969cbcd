/* Each argument is a rail's GB/s. With none there are four rails, and they complete at once. */
#include "rails.h"
#include "sim/model/model.h"

#include <stdlib.h>

const char *prepare_fabric(int count, char **arguments)
{
    model.moves_no_bytes = true;
    model.nic_count = count > 0 && count <= MW_MAX_NICS ? (unsigned)count : 4;
    for (int i = 0; i < count && i < MW_MAX_NICS; i++)
        model.nics[i].bytes_per_ns = strtod(arguments[i], NULL);
    return "model";
}
