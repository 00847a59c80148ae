/* Pairs the bytes from a server with the calls that were sent to it, and trusts none of them. */
#pragma once

#include <sys/uio.h>

#include "backend/call.h"

struct matcher {
    struct call_queue awaited;
    struct call_queue answered; /* for the owner to empty */
    struct block *partial_line;
    size_t data_missing; /* of the first awaited call's reply */
    bool owes_end;       /* the END of a line whose last key was a hit */
};

/* Where the next bytes from the server belong, so that a large value need not be copied. */
struct iovec matcher_gap(const struct matcher *matcher);

/*
 * Takes `filled` bytes that were read into the gap, and then `input`. False when the server has
 * said something that answers no awaited call.
 */
bool matcher_feed(struct matcher *matcher, size_t filled, struct span input);

/* Forgets the stream. Calls stay where they are, but lose any part of a reply. */
void matcher_reset(struct matcher *matcher);
