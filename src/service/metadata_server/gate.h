/* Demanding the secret. Every answer carries a nonce, which is good for one later request. */
#ifndef MW_METADATA_SERVER_GATE_H
#define MW_METADATA_SERVER_GATE_H

#include "base/services.h"
#include "metadata/http/extensions.h"

/* A client whose nonce has been pushed out gets a fresh one with its refusal, and tries again. */
enum { GATE_NONCES = 1 << 16 };

typedef struct gate {
    const mw_server_config *config;
    uint16_t next_place;
    bool unused[GATE_NONCES];
    uint8_t nonces[GATE_NONCES][NONCE_BYTES]; /* each starts with its place */
} gate;

bool gate_issue(gate *door, char nonce[NONCE_SIZE]);

/* Uses the nonce up if the proof is right. */
bool gate_admits(gate *door, const request_head *head, const char *proof, const void *body,
                 size_t bytes);

#endif
