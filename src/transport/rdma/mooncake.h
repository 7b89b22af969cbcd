/* RDMA with Mooncake's nodes, whose keys come in descriptors and whose rails in handshakes. */
#ifndef MW_RDMA_MOONCAKE_H
#define MW_RDMA_MOONCAKE_H

#include "transport/rails/rails.h"
#include "transport/rdma/card.h"

/* mooncake_formats.c; all are pure functions. */

typedef struct rdma_handshake {
    char sender[2 * MW_NAME_SIZE], receiver[2 * MW_NAME_SIZE]; /* "node@NIC" */
    rdma_card card;                                            /* the sender's */
    bool has_address;
    char refusal[160];
} rdma_handshake;

bool rdma_handshake_decode(const char *json, size_t bytes, rdma_handshake *handshake);
char *rdma_handshake_encode(const rdma_handshake *handshake);

json_t *rdma_gid_to_json(const uint8_t gid[16]);
/* Of one of Mooncake's NICs. False if the text is no GID. */
bool rdma_address_from(const json_t *gid, uint32_t lid, mw_nic_address *address);

/* mooncake_target.c */
char *rdma_mooncake_descriptor(void *transport);
char *rdma_mooncake_answer(void *transport, const char *json, size_t bytes);
void rdma_mooncake_close(rails_transport *rails);

/* mooncake_initiator.c */
void rdma_mooncake_learn(void *handle, const mw_published *published);
char *rdma_mooncake_next_handshake(void *handle);
void rdma_mooncake_answered(void *handle, const char *json, size_t bytes);

#endif
