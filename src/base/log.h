/* Logging, through the process's one sink. */
#ifndef MW_BASE_LOG_H
#define MW_BASE_LOG_H

#include "base/common.h"

#include <moonwire/moonwire.h>

/* Emits the line if `level` is within `threshold`, which each engine sets for itself. */
void mw_log(mw_log_level threshold, mw_log_level level, const char *format, ...) MW_PRINTF(3, 4);

#endif
