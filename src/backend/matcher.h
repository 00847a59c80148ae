/* Parses a server's replies, and checks each against the call that it should answer. */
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

/* For a new connection. Drops any part of a reply, and leaves the calls in their queues. */
void matcher_reset(struct matcher *matcher);
