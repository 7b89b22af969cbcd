/* The Unified Bus fabric, on UMDK's URMA. Its calls give 0 or a positive error, or NULL. */
#ifndef MW_URMA_UB_H
#define MW_URMA_UB_H

#include "base/common.h"
#include "transport/rails/module.h"

#include <pthread.h>
#include <urma_api.h>

typedef struct ub_nic {
    mw_nic base;
    bool holds_library;
    urma_device_t *device;
    urma_eid_info_t eid;
    urma_tp_type_t transport;
    uint8_t priority;
    bool resetting, dead;

    urma_context_t *context;
    /* A completion queue must not be armed or deleted while its event is unacknowledged. */
    pthread_mutex_t wakeup_lock;
    urma_jfce_t *wakeups;
    /* Nothing is ever received, but every jetty must have these. */
    urma_jfc_t *receive_completions;
    urma_jfr_t *receive_queue;
    urma_token_t token;
} ub_nic;

static inline ub_nic *ub_nic_of(mw_nic *nic)
{
    return (ub_nic *)nic;
}

#define ub_check(nic, made, call)                                                                  \
    ((made) ? MW_OK : fabric_fail(nic, MW_ERR_SYSTEM, "%s failed", call))

/* For releasing, where giving up would leak the object and all that it stands on. */
#define ub_insist(call)                                                                            \
    for (int attempts = 0; attempts < 3 && (call) != URMA_SUCCESS; attempts++) {                   \
    }

/* library.c. URMA starts once in a process, and has no count of its users. */
const char *ub_library_acquire(void);
void ub_library_release(void);
const char *ub_obstacle(void);
size_t ub_list(const mw_fabric_host *host, char names[MW_MAX_NICS][MW_NIC_NAME_SIZE]);

/* cards.c */
bool ub_put_segment(mw_card *card, urma_target_seg_t *segment, urma_token_t token);
urma_target_seg_t *ub_import_segment(const ub_nic *nic, const uint8_t *card, size_t size);
bool ub_put_jetty(mw_card *card, const ub_nic *nic, urma_jetty_t *jetty);
/* Reads on from `*offset`. */
mw_status ub_import_jetty(const ub_nic *nic, const mw_card *card, size_t *offset,
                          urma_target_jetty_t **imported);

/* endpoint.c */
mw_status ub_create(mw_nic *base, const mw_endpoint_config *config, void **created, mw_card *ours);
mw_status ub_join(void *handle, const mw_card *theirs);
void ub_destroy(void *handle);
const char *ub_post(void *handle, uint32_t queue, const mw_fabric_request *requests, uint32_t count,
                    void *tag);
uint32_t ub_poll(void *handle, mw_fabric_completion *completions, uint32_t most);
bool ub_arm(void *handle);
size_t ub_take_wakeups(mw_nic *base, void **owners, size_t most);

/* segments.c */
mw_status ub_add_region(mw_nic *base, const mw_memory *memory, uint64_t start, uint64_t length,
                        mw_nic_region *region, mw_card *card);
bool ub_remove_region(void *handle);
mw_status ub_import_key(mw_nic *base, const uint8_t *card, size_t size, uint64_t *key);
void ub_forget_key(uint64_t key);

#endif
