/* Moving scattered spans through a non-blocking socket, straight from and to their memory, or by
 * staging if it is a device's. */
#ifndef MW_TCP_STREAM_H
#define MW_TCP_STREAM_H

#include "transport/staged.h"
#include "transport/tcp/frame.h"

typedef enum tcp_result {
    TCP_DONE,
    TCP_WAIT,   /* the socket has no more room or data for now */
    TCP_BROKEN, /* errno says why; 0 for a plain close, ENODEV for a device that failed */
} tcp_result;

/* What remains of a frame's data. When receiving, a span whose `local` is NULL is discarded. */
typedef struct tcp_payload {
    const mw_entry *span; /* the current one */
    const mw_entry *end;
    uint64_t offset;
} tcp_payload;

static inline tcp_payload tcp_payload_of(const mw_entry *spans, uint32_t count)
{
    return (tcp_payload){.span = spans, .end = spans + count};
}

/* Bytes of our own, and then perhaps a payload. */
typedef struct tcp_output {
    uint8_t *head;
    size_t head_bytes, head_sent;
    tcp_payload payload;
} tcp_output;

/* After TCP_DONE the output is empty. */
tcp_result tcp_send(mw_stager stager, int fd, tcp_output *output);

/* Reads ahead, so that a small frame takes one system call and a large one shares its last with
 * the next frame's header. */
typedef struct tcp_input {
    size_t start, end;
    /* System calls left in this turn. One that finds the socket drained ends the turn. */
    int reads_left;
    bool heard; /* bytes have arrived since the owner cleared this */
    uint8_t buffer[TCP_MAX_REQUEST_BYTES];
} tcp_input;

static inline size_t tcp_buffered(const tcp_input *input)
{
    return input->end - input->start;
}

/* After TCP_DONE, `*bytes` points at that many bytes, which stay until they are consumed. */
tcp_result tcp_peek(int fd, tcp_input *input, size_t count, const uint8_t **bytes);

static inline void tcp_consume(tcp_input *input, size_t count)
{
    input->start += count;
}

tcp_result tcp_receive(mw_stager stager, int fd, tcp_input *input, tcp_payload *payload);

#endif
