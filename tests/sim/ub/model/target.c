/* Carries out the requests of other processes, and of this one, on this process's memory. */
#include "parts.h"

#include <string.h>

/* So that one busy initiator does not keep the lock. */
enum { REQUESTS_PER_ROUND = 16 };

typedef struct visitor {
    connection socket;
    packet current; /* Holds the reply while the socket is stalled. */
} visitor;

/* ThreadSanitizer's, and NULL without it. */
void AnnotateIgnoreWritesBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreWritesEnd(const char *file, int line) __attribute__((weak));

/* Another process orders these accesses, which ThreadSanitizer cannot see. Nor would it see DMA. */
static void copy_as_device(void *to, const void *from, size_t length)
{
    if (AnnotateIgnoreWritesBegin)
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    memcpy(to, from, length);
    if (AnnotateIgnoreWritesEnd)
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

static bool token_opens(uint64_t required, uint64_t offered)
{
    return required == NO_TOKEN || required == offered;
}

/* A packet can wait in the socket far longer than on a wire. The initiator's binding and the
 * path's epoch keep it from landing after its sender has flushed it or timed out. */
static bool reaches(const header *head, const local_jetty *jetty)
{
    return jetty && jetty->device == head->to_device &&
           fabric->bound_to[head->to_jetty] == head->from_jetty &&
           fabric->bound_to[head->from_jetty] == head->to_jetty &&
           fabric_path_epoch(head->from_device, head->to_device) == head->path_epoch;
}

static urma_cr_status_t execute(packet *current)
{
    const header *head = &current->head;
    const local_jetty *jetty = jetty_find(head->to_jetty);
    if (!reaches(head, jetty))
        return URMA_CR_ACK_TIMEOUT_ERR;

    const segment *owner = segment_find(head->token_id);
    void *memory = segment_memory(owner, head->address, head->length);
    if (!memory || device_of(owner->api.urma_ctx) != jetty->device ||
        !(owner->access & (head->is_read ? URMA_ACCESS_READ : URMA_ACCESS_WRITE)) ||
        !token_opens(owner->token, head->segment_token) ||
        !token_opens(jetty->token, head->jetty_token))
        return URMA_CR_REM_ACCESS_ABORT_ERR;

    if (head->is_read)
        copy_as_device(current->data, memory, head->length);
    else
        copy_as_device(memory, current->data, head->length);
    return URMA_CR_SUCCESS;
}

static bool reply(visitor *self)
{
    const header *head = &self->current.head;
    bool with_data = head->is_read && head->status == URMA_CR_SUCCESS;
    return connection_send(&self->socket, &self->current, with_data ? head->length : 0);
}

static void visitor_ready(connection *socket, bool closed)
{
    visitor *self = (visitor *)socket;
    if (closed || (socket->stalled && !reply(self)))
        return;
    for (int i = 0; i < REQUESTS_PER_ROUND && connection_receive(socket, &self->current); i++) {
        self->current.head.status = (uint16_t)execute(&self->current);
        if (!reply(self))
            break;
    }
}

void target_accept(int fd)
{
    visitor *self = allocate(sizeof *self);
    self->socket.ready = visitor_ready;
    connection_open(&self->socket, fd);
}
