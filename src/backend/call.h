/* One command on its way to one server, and the reply to it. */
#pragma once

#include "base/block.h"
#include "protocol/reply.h"

enum outcome {
    OUTCOME_ANSWERED,
    OUTCOME_DOWN, /* not tried, since the server is known to be away */
    OUTCOME_TIMEOUT,
    OUTCOME_CONNECTION,
    OUTCOME_BAD_REPLY,
};

struct call {
    /* The caller sets these, and keeps what they point at until done() has run. */
    const struct command *command;
    struct block *value; /* with its CRLF, or NULL */
    void (*done)(struct call *call);
    uint64_t cas_offset;
    uint64_t timeout;
    uint32_t position; /* equal for calls on one key that must stay in order */

    /* The link sets these. */
    uint8_t outcome;
    uint8_t kind;        /* of the reply */
    bool sent;           /* whether the server may have seen it */
    bool ends_line;      /* the last key of a merged get */
    struct block *reply; /* for the caller to release; a retrieval's lacks its END, or is NULL */
    uint64_t queued_at;
    struct call *next;
};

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

/* Whether the server took the command, whatever it made of it. */
static inline bool call_succeeded(const struct call *call)
{
    return call->outcome == OUTCOME_ANSWERED && !reply_is_error(call->kind);
}
