/* What the fabrics' modules share. */
#ifndef MW_RAILS_MODULE_H
#define MW_RAILS_MODULE_H

#include <moonwire/fabric.h>

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* `return fabric_fail(nic, MW_ERR_..., "why");`, for a module's NIC, whose mw_nic is `base`. */
#define fabric_fail(nic, status, ...) ((nic)->base.host->explain(__VA_ARGS__), (status))

static inline int64_t fabric_setting(const mw_nic *nic, const char *name)
{
    return nic->host->number_setting(nic->host->core, name);
}

static inline int fabric_without_blocking(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    return fd;
}

static inline int fabric_name_order(const void *a, const void *b)
{
    return strverscmp(a, b);
}

/* So that mlx5_10 follows mlx5_9. */
static inline void fabric_sort_names(char names[MW_MAX_NICS][MW_NIC_NAME_SIZE], size_t count)
{
    qsort(names, count, MW_NIC_NAME_SIZE, fabric_name_order);
}

#endif
