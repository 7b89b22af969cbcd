/* What the two ends tell each other over their stream, as docs/protocol.md specifies it. */
#ifndef MW_GPU_IPC_MESSAGES_H
#define MW_GPU_IPC_MESSAGES_H

#include "transport/fields.h"

#include <moonwire/device.h>

typedef enum ipc_verb {
    IPC_HERE = 1,
    IPC_ELSEWHERE = 2,
    IPC_ASK = 3,
    IPC_GRANT = 4,
    IPC_ANSWERED = 5,
    IPC_REVOKE = 6,
    IPC_RELEASED = 7,
    IPC_DISMISSED = 8,
    IPC_LEFT = 9,
} ipc_verb;

enum { IPC_BOOT_ID_BYTES = 36 };

typedef struct ipc_process {
    uint8_t boot_id[IPC_BOOT_ID_BYTES];
    uint32_t id;
    uint64_t id_space; /* the inode of its pid namespace; 0 if unknown */
    uint64_t token;    /* random */
} ipc_process;

void ipc_put_process(mw_writer *out, const ipc_process *process);
void ipc_get_process(mw_reader *in, ipc_process *process);

/* A registration, and the handle of the allocation that holds it. */
typedef struct ipc_terms {
    uint64_t start, end, serial;
    mw_access access;
    char vendor[MW_LABEL_SIZE];
    mw_ipc_handle handle;
} ipc_terms;

void ipc_put_terms(mw_writer *out, const ipc_terms *terms);
void ipc_get_terms(mw_reader *in, ipc_terms *terms);

#endif
