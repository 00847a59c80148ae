/*
 * Holds one connection to the rates that the rules give its address. A request waits before it is
 * taken in, so the socket fills up and the proxy's memory does not. It is charged first and then
 * waits until that is paid for, which gives an address's connections their turns in order.
 */
#pragma once

#include "client/buckets.h"
#include "client/nap.h"
#include "client/throttle.h"

struct limiter {
    struct nap nap;       /* its `wake` feeds the intake again */
    struct charge charge; /* of the request that waits */
    uint64_t until;       /* when that may go ahead, or 0 if none waits */
    uint64_t counted_at;  /* its wait has been counted up to here */
    int64_t prepaid;      /* further requests of that bucket, which have been charged with it */
    int64_t request_cost; /* of each of those */
    uint64_t replies;     /* to reads under a limit on bytes */
    bool has_byte_limit;  /* for some request so far */
    bool may_fence;       /* an `mn` now would only end a batch */
    bool has_hung_up;
};

/* Release it with free(), after limiter_stop(). */
struct limiter *limiter_new(struct task *wake);

/* A request that is about to be taken in. */
struct arrival {
    const struct command *command;
    size_t length; /* with its value */
    bool is_last;  /* the client is being drained, so it is charged and does not wait */
};

/*
 * For a view with rules. Counts the request for its rule, or returns false if it has to wait: offer
 * it again once its nap has ended, or a request has finished.
 */
bool limiter_admit(struct limiter *limiter, struct throttle *throttle, struct arrival arrival);

/* Call when a request finishes, if `has_byte_limit` is set. */
void limiter_note_reply(struct limiter *limiter, struct request *request);

/*
 * Call if `nap.was_long` is set. Whether to close the client: it has hung up while it was held
 * back, and so have too many others. One that times out and reconnects leaves any number of those.
 */
bool limiter_is_abandoned(struct limiter *limiter, int socket);

/* Call once the client takes in no more. `limiter` may be NULL. */
void limiter_stop(struct limiter *limiter);
