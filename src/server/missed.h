/*
 * The writes that one server may have missed. A recorded key is not read there until it has been
 * deleted there. Every function may be called from any thread.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct missed_key;

struct missed {
    _Atomic size_t count;
    pthread_mutex_t mutex;
    struct missed_key **buckets;
    size_t bucket_count;
    size_t cursor;
    _Atomic uint32_t last_stamp;
    _Atomic uint32_t removals; /* rises before a record goes */
    bool is_observed;          /* see observer.h */
    bool is_unbounded;         /* it may exceed the bound, so its callers must keep one */
    _Atomic bool is_closed;    /* no server has it any more, so it forgets what it is given */
};

enum missed_origin {
    MISSED_OWN,     /* a write that this proxy has answered with an error: the others must hear */
    MISSED_RELAYED, /* such a write of another proxy's */
    MISSED_LOCAL,   /* no other proxy needs to know */
};

struct missed_record {
    uint32_t stamp; /* changes each time the key is recorded */
    uint32_t space; /* of the key: see layout.h */
    /* If all that it missed were touches: the Unix time by which the item should expire. Else 0. */
    uint32_t expires_by;
    enum missed_origin origin;
};

void missed_init(struct missed *missed);
void missed_destroy(struct missed *missed);

/* The bound on all servers' records together, and what they use, in bytes. */
void missed_set_limit(size_t bytes);
size_t missed_bytes(void);

/* Whether all servers' records together use over half of that bound. */
bool missed_half_full(void);

/* Records the key, with a stamp of its own. False when the records are full. */
bool missed_add(struct missed *missed, const char *key, size_t length, struct missed_record record);

/* Whether the key has a record. If so, copies it to `record`. */
bool missed_find(struct missed *missed, const char *key, size_t length,
                 struct missed_record *record);

/* These do nothing if the key has been recorded again since `stamp` was read. */
void missed_remove(struct missed *missed, const char *key, size_t length, uint32_t stamp);
void missed_make_local(struct missed *missed, const char *key, size_t length, uint32_t stamp);

typedef void missed_visitor(const char *key, size_t length, struct missed_record record,
                            void *context);

/* Calls `visit`, under the lock, on about `wanted` keys, going on from where it last stopped. */
void missed_visit(struct missed *missed, size_t wanted, missed_visitor *visit, void *context);

/* Drops every record, and does not tell the observer. */
void missed_drain(struct missed *missed);

/*
 * One short step of a walk that starts with `*cursor` at 0, and is over when this returns false. It
 * calls `visit`, under the lock, at least once on each key that is on record throughout.
 */
bool missed_walk(struct missed *missed, size_t *cursor, missed_visitor *visit, void *context);
