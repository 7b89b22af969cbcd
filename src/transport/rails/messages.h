/* What the two ends of a fabric tell each other over their stream, as docs/protocol.md specifies
 * it. Everything here is a pure function. */
#ifndef MW_RAILS_MESSAGES_H
#define MW_RAILS_MESSAGES_H

#include "transport/rails/topology.h"

enum {
    RAILS_HEADER_BYTES = 8,
    RAILS_MOST_BODY_BYTES = 1 << 20,
    RAILS_MOST_SPANS = 32, /* in a slice, and so in a question */
};

typedef enum rails_verb {
    RAILS_NICS = 1,
    RAILS_CONNECT = 2,
    RAILS_CONNECTED = 3,
    RAILS_RETIRE = 4,
    RAILS_RETIRED = 5,
    RAILS_ASK = 6,
    RAILS_KEYS = 7,
    RAILS_FORGET = 8,
} rails_verb;

/* Both remember their first failure, so that callers check once, at the end. */
typedef struct rails_writer {
    uint8_t *bytes;
    size_t used, capacity;
    bool out_of_memory;
} rails_writer;

typedef struct rails_reader {
    const uint8_t *at;
    size_t left;
    bool malformed;
} rails_reader;

/* Room for `count` more bytes, which are not counted as used; or NULL. */
uint8_t *rails_reserve(rails_writer *out, size_t count);

void rails_put32(rails_writer *out, uint32_t value);
void rails_put64(rails_writer *out, uint64_t value);
void rails_put_bytes(rails_writer *out, const void *bytes, size_t count);
uint32_t rails_get32(rails_reader *in);
uint64_t rails_get64(rails_reader *in);
rails_reader rails_get_bytes(rails_reader *in);

typedef struct rails_far_nic {
    char name[MW_NIC_NAME_SIZE];
    mw_nic_state state;
} rails_far_nic;

void rails_put_nic(rails_writer *out, const char *name, const mw_nic_state *state);
void rails_get_nic(rails_reader *in, rails_far_nic *nic);

/* The four messages about one rail. Each uses some of the fields. */
typedef struct rails_note {
    uint32_t serial;
    uint32_t initiators_nic, targets_nic;
    uint32_t queues;
    mw_nic_address address; /* the target's */
    mw_status status;
    rails_reader card; /* or, with an error, its cause */
} rails_note;

void rails_put_note(rails_writer *out, const rails_note *note);
void rails_get_note(rails_reader *in, rails_note *note);

/* A range that one registration on each NIC covers. */
typedef struct rails_grant {
    uint64_t start, end, serial;
    mw_access access;
    uint32_t device;    /* 0 for host memory; equal for ranges on one device */
    rails_reach reach;  /* no NIC is allowed if the fabric cannot carry the memory */
    rails_reader cards; /* as bytes, one for each NIC that is allowed */
} rails_grant;

/* The `device` of a range at a location. One whose location is "*" shares it with no other. */
uint32_t rails_device_at(const char *location, uint64_t serial);

void rails_put_grant(rails_writer *out, const rails_grant *grant);
void rails_get_grant(rails_reader *in, unsigned nic_count, rails_grant *grant);

/* The card of one of the NICs that are allowed. */
rails_reader rails_card_for(rails_reader cards, rails_set allowed, unsigned nic);

#endif
