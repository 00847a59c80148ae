/* What a client asked about one key, from the parser until its reply is written. */
#pragma once

#include "backend/call.h"
#include "backend/view.h"

struct sequence;

struct request {
    struct call call; /* once finished, call.reply is what the client gets, or NULL for nothing */
    struct command command;
    struct request *next;
    struct sequence *sequence;
    struct view *view;
    const struct pool *pool;    /* NULL for a command without a key */
    struct server *server;      /* on the direct path */
    const char *reply_override; /* a reply that replaces the server's; for a retrieval, its END */
    bool detoured;              /* it may take several steps, which later requests could overtake */
    bool finished;
    bool fills_hot_cache;
    bool ends_retrieval; /* the last key of its line */
    bool ends_burst;     /* the last request that came in one read */
    char text[];         /* the key and the meta flags */
};

/* One client's requests, in the order in which it made them. */
struct sequence {
    struct request *head;
    struct request *tail;
    unsigned length;
    unsigned unfinished;
    unsigned unfinished_writes;
    unsigned unfinished_detours;
    size_t bytes;
    unsigned small_hits; /* since a large reply, or since the client was last idle */
    size_t large_reply;  /* the largest of late */
    void (*on_finished)(struct sequence *sequence);
};

/* Appends a request with a copy of `command`. It takes over `value`, which may be NULL. */
struct request *request_new(struct sequence *sequence, const struct command *command,
                            struct block *value);

/* Frees the first request, which must be finished. */
void sequence_pop(struct sequence *sequence);

/* Marks a request as finished, once call.reply is what the client gets. */
void request_end(struct request *request);

/* Whether an earlier, unfinished request of the same client must not be overtaken by this one. */
bool request_must_wait(const struct request *request);
