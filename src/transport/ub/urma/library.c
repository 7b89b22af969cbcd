/* Starting liburma, and listing its devices. */
#include "transport/ub/urma/ub.h"

#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;
static bool started_by_us; /* else the program did, and ending it would end the program's use */

const char *ub_library_acquire(void)
{
    pthread_mutex_lock(&lock);
    urma_status_t status = users > 0 ? URMA_EEXIST : urma_init(&(urma_init_attr_t){0});
    started_by_us |= status == URMA_SUCCESS;
    bool running = status == URMA_SUCCESS || status == URMA_EEXIST;
    users += running;
    pthread_mutex_unlock(&lock);
    return running ? NULL
                   : "urma_init failed, as it does when no provider such as liburma-udma is "
                     "installed in the folder urma beside liburma";
}

void ub_library_release(void)
{
    pthread_mutex_lock(&lock);
    if (--users == 0 && started_by_us) {
        ub_insist(urma_uninit());
        started_by_us = false;
    }
    pthread_mutex_unlock(&lock);
}

size_t ub_list(const mw_fabric_host *host, char names[MW_MAX_NICS][MW_NIC_NAME_SIZE])
{
    (void)host;
    if (ub_library_acquire())
        return 0;
    int listed = 0;
    size_t count = 0;
    urma_device_t **devices = urma_get_device_list(&listed);
    for (int i = 0; devices && i < listed && count < MW_MAX_NICS; i++)
        mw_copy_text(names[count++], URMA_MAX_NAME, devices[i]->name);
    if (devices)
        urma_free_device_list(devices);
    ub_library_release();
    fabric_sort_names(names, count);
    return count;
}

const char *ub_obstacle(void)
{
    const char *obstacle = ub_library_acquire();
    if (obstacle)
        return obstacle;
    char names[MW_MAX_NICS][MW_NIC_NAME_SIZE];
    size_t count = ub_list(NULL, names);
    ub_library_release();
    return count > 0 ? NULL
                     : "liburma finds no device; check that the kernel modules ubcore, uburma and "
                       "udma are loaded and, in a container, that /dev/uburma is there";
}
