/* One command on its way to one server, and the reply to it. */
#pragma once

#include "base/block.h"
#include "base/freelist.h"
#include "protocol/classic.h"
#include "server/ledger.h"

enum outcome {
    OUTCOME_ANSWERED,
    OUTCOME_DOWN, /* not tried, since the server is known to be away */
    OUTCOME_TIMEOUT,
    OUTCOME_CONNECTION,
    OUTCOME_BAD_REPLY,
    OUTCOME_TOO_OLD, /* a meta command, not sent since the server's release would misread it */
};

struct call {
    /* The caller sets these, and keeps what they point at until done() has run. */
    const struct command *command;
    struct block *value; /* with its CRLF, or NULL */
    void (*done)(struct call *call);
    struct item_fields *fields; /* where to keep what the reply says of its item, or NULL */
    uint64_t cas_offset;        /* added to the server's CAS tokens: see protocol/cas.h */
    uint64_t deadline;          /* when it fails even if the server is still answering; or 0 */
    uint32_t timeout;
    uint32_t position; /* equal for calls on one key that must stay in order */
    uint32_t max_ttl;  /* the most seconds that it may give an item to live, or 0 */

    /* The link sets these. */
    uint8_t outcome;
    uint8_t kind;          /* of the reply */
    bool sent : 1;         /* whether the server may have seen it */
    bool ends_line : 1;    /* the last key of a merged get */
    bool marked : 1;       /* the reply says that its item is stale or being refilled */
    bool pinned : 1;       /* it holds its key's lock: see pins.h */
    bool is_script : 1;    /* a question of the link's own: see handshake.h */
    bool classic : 1;      /* it goes in the form that protocol/classic.h gives it */
    bool is_duplicate : 1; /* of the call before it: see duplicates.h */
    struct block *reply;   /* for the caller to release; a retrieval's lacks its END, or is NULL */
    uint64_t queued_at;
    struct call *next;
    const void *ahead; /* a later call, only to be prefetched; or NULL */
};

/* Has a meta command sent as a classic one, for an old server. False if it has no such form. */
static inline bool call_make_classic(struct call *call)
{
    call->classic = classic_has_form(call->command);
    return call->classic;
}

/* Turns the hit that a read has got into a miss. */
static inline void call_make_miss(struct call *call)
{
    block_release(&call->reply);
    call->kind = call->kind == REPLY_VALUE ? REPLY_END : REPLY_EN;
}

/* Call it for each call while walking a queue. Starts loading a later one into the CPU's cache. */
__attribute__((always_inline)) static inline void call_prefetch_later(const struct call *call)
{
    freelist_prefetch(call->ahead ? call->ahead : call->next);
}

struct call_queue {
    struct call *head;
    struct call *tail;
};

static inline void call_queue_push(struct call_queue *queue, struct call *call)
{
    call->next = NULL;
    *(queue->head ? &queue->tail->next : &queue->head) = call;
    queue->tail = call;
}

static inline void call_queue_insert(struct call_queue *queue, struct call *before,
                                     struct call *call)
{
    call->next = before->next;
    before->next = call;
    if (queue->tail == before)
        queue->tail = call;
}

static inline struct call *call_queue_pop(struct call_queue *queue)
{
    struct call *call = queue->head;
    if (call)
        queue->head = call->next;
    return call;
}

/* Empties `rest` onto the end of `queue`. */
static inline void call_queue_join(struct call_queue *queue, struct call_queue *rest)
{
    if (!rest->head)
        return;
    *(queue->head ? &queue->tail->next : &queue->head) = rest->head;
    queue->tail = rest->tail;
    rest->head = NULL;
}

/* Whether the server answered without an error. A miss or NOT_STORED counts too. */
static inline bool call_succeeded(const struct call *call)
{
    return call->outcome == OUTCOME_ANSWERED && !reply_is_error(call->kind);
}
