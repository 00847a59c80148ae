/* Pairs the bytes from a server with the calls that were sent to it, and trusts none of them. */
#pragma once

#include "backend/call.h"
#include "net/inflow.h"

enum { MATCHER_COMPLAINT_SIZE = 120 };

struct matcher {
    struct call_queue awaited;
    struct call_queue answered; /* for the owner to empty */
    struct block *partial_line;
    struct inflow value;                    /* of the first awaited call's reply */
    bool owes_end;                          /* the END of a line whose last key was a hit */
    char complaint[MATCHER_COMPLAINT_SIZE]; /* the server's error, if that is what did not fit */
};

/*
 * Takes `filled` bytes that were read into the value, and then `input`. False when the server has
 * said something that answers no awaited call. A script's done() runs here, as soon as it is
 * answered, since the replies behind it are judged by what it learnt.
 */
bool matcher_feed(struct matcher *matcher, size_t filled, struct span input);

/* Forgets the stream. Calls stay where they are, but lose any part of a reply. */
void matcher_reset(struct matcher *matcher);
