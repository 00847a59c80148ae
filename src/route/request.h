/* What a client asked about one key, from the parser until its reply is written. */
#pragma once

#include "backend/call.h"
#include "backend/view.h"
#include "net/peer.h"
#include "protocol/binary.h"

struct outbuf;
struct sequence;

/* Where an unfinished request is. client/reread.h explains the last two. */
enum stage {
    STAGE_UNSENT,
    STAGE_SENT,
    STAGE_OUTDATED,  /* sent, but will be set aside */
    STAGE_SET_ASIDE, /* its reply was dropped, and it will be sent again */
};

struct request {
    struct call call; /* once finished, call.reply is what the client gets, or NULL for nothing */
    struct command command;
    struct request *next;
    struct sequence *sequence;
    struct view *view;
    const struct pool *pool; /* NULL for a command without a key */
    union {
        struct server *server; /* on the direct path */
        size_t reply_size;     /* of the reply that was dropped, until it is sent again */
    };
    const char *reply_override; /* a reply that replaces the server's; for a retrieval, its END */
    struct envelope envelope;   /* set only for a binary client, as is the next */
    struct block *long_key; /* as the client wrote it, if it was folded and is echoed; or NULL */
    bool is_multistep;      /* it may take several steps, which later requests could overtake */
    bool finished;
    bool fills_hot_cache;
    bool ends_retrieval; /* the last key of its line */
    bool ends_burst;     /* the last request that came in one read */
    bool pinned;         /* its reply must not be dropped */
    bool repeated;       /* it has finished before, and was counted then */
    uint8_t stage;
    char text[]; /* the key and the meta flags */
};

/* Whose requests they are. All but the first two are route/permission.c's, and start as zeros. */
struct requester {
    const struct peer *peer;
    uint64_t login;      /* of users_log_in(), or 0 */
    uint64_t generation; /* of the snapshot for which the next three hold */
    const struct rule_set *by_address;
    const struct rule_set *by_user;
    bool is_stranger;
    bool is_restricted; /* from some key, as of its latest command without one */
};

/* One client's requests, in the order in which it made them. */
struct sequence {
    struct request *head;
    struct request *tail;
    struct counters *counters; /* for what `stats` shows on its port */
    uint32_t space;            /* of the pool that its port serves alone, or 0 */
    unsigned length;
    unsigned unfinished;
    unsigned unfinished_reads;
    unsigned unfinished_writes;
    unsigned unfinished_multistep;
    size_t bytes;
    void (*on_finished)(struct request *request);
    /* See answers_watch(). `reply` is the proxy's own, or NULL for the call's. */
    void (*on_watched)(const struct request *request, const char *reply);
    /* The client's output, for the first request to add its reply to in pieces; NULL once gone. */
    struct outbuf *(*open_output)(struct sequence *sequence);
    size_t streamed; /* bytes that the latest listing has added that way */
    struct requester requester;
};

/* Appends a request with a copy of `command`. It takes over `value`, which may be NULL. */
struct request *request_new(struct sequence *sequence, const struct command *command,
                            struct block *value);

/* Frees the first request, which must be finished. */
void sequence_pop(struct sequence *sequence);

/*
 * Marks a request as finished, once call.reply is what the client gets. Its owner may reopen it at
 * once, so the caller must be done with it.
 */
void request_end(struct request *request);

/* Drops the reply of a finished read, and readies it to be routed again. */
void request_reopen(struct request *request);

/* Whether both have the same key. A request without a key shares one with every other. */
static inline bool request_shares_key(const struct request *one, const struct request *other)
{
    const struct command *a = &one->command;
    const struct command *b = &other->command;
    return a->key_length == 0 || b->key_length == 0 ||
           (a->key_length == b->key_length && memcmp(a->key, b->key, a->key_length) == 0);
}

/* Whether an earlier, unfinished request of the same client must not be overtaken by this one. */
bool request_must_wait(const struct request *request);
