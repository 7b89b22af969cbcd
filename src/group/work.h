/* A call that has been accepted. Until it has ended it belongs to whoever holds its group's lock.
 */
#ifndef MW_GROUP_WORK_H
#define MW_GROUP_WORK_H

#include "group/pipe.h"
#include "group/task.h"

typedef struct mw_work_state {
    mw_group group;
    unsigned fork_depth;
    mw_task task;

    mw_list node;
    mw_stage *stage; /* the group's */
    void *mark;      /* in the caller's stream, until that has been reached */
    uint64_t ticket; /* a collective's place among those of this rank */

    /* A send's or a receive's. */
    uint64_t done_bytes;
    uint64_t first_message, last_message; /* 0 until there is one */

    mw_status status;
    mw_latch ended;
    char cause[MW_GROUP_ERROR_SIZE];
} mw_work_state;

static inline mw_work_state *mw_first_work(const mw_list *queue)
{
    return mw_list_empty(queue) ? NULL : mw_container_of(queue->next, mw_work_state, node);
}

#endif
