/*
 * Keeps one client within its share of memory (see pressure.h), by holding its requests back and by
 * asking again for replies that found no room (see reread.h). Whatever the share, the request at
 * the head of its sequence goes ahead in its turn once the client has read the replies before it.
 */
#pragma once

#include "base/outbuf.h"
#include "client/pressure.h"
#include "client/reread.h"

enum {
    CLIENT_PAUSE_BYTES = 64 << 20, /* however much is free */
    CLIENT_FLIGHT_BYTES = 2 << 20, /* of replies on their way, which other clients wait behind */
    CLIENT_QUEUE_MAX = 4096,       /* requests, with those that are answered but wait their turn */
    LARGE_VALUE_SIZE = 16 << 10,   /* larger values are too few and too weighty to sample */
};

/* One client's requests and replies, and their sizes. It starts as zeros, but for `sequence`. */
struct throttle {
    struct sequence sequence;
    struct outbuf out; /* replies that have left the sequence */
    struct account account;
    struct rereads rereads;
    size_t last_reply;     /* its size, or 0 once the client has been idle */
    size_t large_reply;    /* the largest of late */
    size_t usual_reply;    /* the mean of late */
    unsigned small_hits;   /* since a large reply, or since the client was last idle */
    unsigned unproven;     /* its unfinished requests, until a server has answered one */
    unsigned large_within; /* only so many requests from the head may have a large value */
    bool answered;         /* a server has answered one of its requests */
    bool given_up;         /* see throttle_give_up() */
};

/* What it holds in requests and replies. */
static inline size_t throttle_held(const struct throttle *throttle)
{
    return throttle->sequence.bytes + outbuf_footprint(&throttle->out);
}

/* How far its sequence may grow just now. It is worked out once for each piece of input. */
struct headroom {
    unsigned window; /* unfinished requests */
    size_t bytes;    /* held and expected */
};

struct headroom throttle_headroom(const struct throttle *throttle);

/* Whether another request may be made. Each reply is expected to be as large as any of late. */
static inline bool throttle_has_room(const struct throttle *throttle, struct headroom headroom)
{
    const struct sequence *sequence = &throttle->sequence;
    return sequence->unfinished < headroom.window && sequence->length < CLIENT_QUEUE_MAX &&
           sequence->bytes + sequence->unfinished * throttle->large_reply < headroom.bytes &&
           sequence->unfinished * throttle->usual_reply < CLIENT_FLIGHT_BYTES &&
           throttle->rereads.owed == 0;
}

/* Call before a burst of requests from a client that had nothing under way. */
static inline void throttle_begin_burst(struct throttle *throttle)
{
    throttle->small_hits = 0;
    throttle->last_reply = 0;
}

/* Whether a value of this size may be read in, or more of a line that is already this long. */
bool throttle_admit_value(struct throttle *throttle, size_t size);
bool throttle_admit_line(struct throttle *throttle, size_t length);

/* Routes the newest request. False if it has to wait: submit it again, and no other before it. */
bool throttle_submit(struct throttle *throttle);

/* Call when a request finishes. It may be unfinished again afterwards. */
void throttle_note_finished(struct throttle *throttle, struct request *request);

/* Asks again for the reads that were set aside, as far as there is room. */
void throttle_resume(struct throttle *throttle);

/*
 * For a client that can take no more replies: those reads, and later ones, are left out. Finishing
 * and reporting then need no view, which a worker that is stopping lacks.
 */
void throttle_give_up(struct throttle *throttle);

/* Tells pressure what the client holds, with `input` bytes that are not yet requests. */
void throttle_report(struct throttle *throttle, size_t input, bool awaited);
