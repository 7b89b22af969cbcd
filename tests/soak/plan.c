#include "soak/plan.h"

#include "soak/dice.h"

enum { LENGTH_BITS = 21, GAP_BITS = 12 };

/* Pieces that touch on both sides get merged, so many do. */
static size_t any_gap(dice *chance)
{
    return one_in(chance, 2) ? 0 : any_magnitude(chance, GAP_BITS);
}

static void lay_out(plan *made, dice *chance)
{
    size_t wanted = any_magnitude(chance, PIECE_BITS);
    size_t page = one_in(chance, 2) ? any_magnitude(chance, LENGTH_BITS) : 0;
    size_t local = GUARD_BYTES;
    size_t remote = GUARD_BYTES;
    while (made->piece_count < wanted) {
        local += any_gap(chance);
        remote += any_gap(chance);
        size_t furthest = local > remote ? local : remote;
        if (furthest >= BUFFER_BYTES - GUARD_BYTES)
            return;
        size_t room = BUFFER_BYTES - GUARD_BYTES - furthest;
        size_t length = page ? page : any_magnitude(chance, LENGTH_BITS);
        length = length < room ? length : room;
        made->pieces[made->piece_count++] = (piece){local, remote, length};
        made->bytes += length;
        local += length;
        remote += length;
    }
}

void plan_make(plan *made, uint64_t serial)
{
    dice chance = {.seed = ~serial};
    bool note_alone = one_in(&chance, 8);
    made->serial = serial;
    made->op = note_alone || one_in(&chance, 2) ? MW_WRITE : MW_READ;
    made->notifies = note_alone || (made->op == MW_WRITE && one_in(&chance, 2));
    made->note_bytes = any_magnitude(&chance, NOTE_BITS) - 1;
    made->bytes = made->piece_count = 0;
    if (!note_alone)
        lay_out(made, &chance);
}

size_t length_of_match(const uint8_t *bytes, uint64_t seed, size_t offset, size_t length,
                       int excused)
{
    uint8_t expected[4 * KIB];
    for (size_t done = 0; done < length; done += sizeof expected) {
        size_t step = length - done < sizeof expected ? length - done : sizeof expected;
        pattern_fill(expected, seed, offset + done, step);
        if (memcmp(bytes + done, expected, step) == 0)
            continue;
        for (size_t i = 0; i < step; i++) {
            uint8_t byte = bytes[done + i]; /* once, since a failed write may still be landing */
            if (byte != expected[i] && byte != excused)
                return done + i;
        }
    }
    return length;
}

size_t length_of_run(const uint8_t *bytes, uint8_t value, size_t length)
{
    if (all_bytes_are(bytes, value, length))
        return length;
    size_t run = 0;
    while (run < length - 1 && bytes[run] == value)
        run++;
    return run;
}
