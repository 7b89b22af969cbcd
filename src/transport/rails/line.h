/* The stream between the two ends of a fabric, as messages. Its owner serialises all calls. */
#ifndef MW_RAILS_LINE_H
#define MW_RAILS_LINE_H

#include "base/loop.h"
#include "transport/rails/messages.h"

typedef struct rails_line {
    mw_watch watch;
    mw_loop *loop;
    /* Read nothing while output is queued: for the end that answers, so that a peer that never
     * reads cannot fill our memory. */
    bool lockstep;
    rails_writer in, out;
    size_t in_taken, out_sent;
    size_t message_start;
} rails_line;

static inline bool rails_line_is_open(const rails_line *line)
{
    return line->watch.fd >= 0;
}

/* Takes the socket, and closes it on failure. */
mw_status rails_line_open(rails_line *line, int fd);

/* Harmless on a closed line. */
void rails_line_close(rails_line *line);

/* A message's fields go to the writer between these two. A failure shows in the next receive. */
rails_writer *rails_line_begin(rails_line *line, rails_verb verb);
void rails_line_send(rails_line *line);

void rails_line_send_note(rails_line *line, rails_verb verb, const rails_note *note);

/* Sends what is queued, and gives the next message, which is valid until the next call; or
 * MW_PENDING. */
mw_status rails_line_receive(rails_line *line, uint32_t *verb, rails_reader *body);

#endif
