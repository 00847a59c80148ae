/*
 * One worker's errands to mirrors, within bounds that all workers share.
 *
 * A reload that changes a mirror, or promotes it, *abandons* its errands: each key that one was
 * carrying goes on record before the reload is agreed. So does the end of the thread.
 */
#pragma once

#include "backend/view.h"
#include "base/block.h"
#include "cluster/mirror_counts.h"
#include "protocol/command.h"

struct errand {
    const struct view *view; /* the current one, until it is abandoned; then its job holds it */
    const struct pool *mirror;
    struct mirror_counts *counts;
    struct mirror_lane *lane;
    struct command command; /* only its key counts */
    uint64_t key;           /* as in mirror_keys.h */
    bool carries;
    bool abandoned;

    size_t bytes;
    uint64_t queued_at;
    void (*resume)(struct errand *errand); /* while it is put off */
    TAILQ_ENTRY(errand) entry;

    /* For mirror.c and mirror_errand.c. */
    bool follows_write; /* so the mirror's item may be out of date */
    bool compares;      /* the answer to its next job with the source's, in the next two */
    bool source_hit;
    uint64_t source_latency;
    bool may_copy;
    bool storing; /* its job has begun to change the mirror */
    uint8_t action;
    uint64_t job_began_at;
    size_t item_size; /* a guess, until it has been fetched */

    /* What it is storing. */
    struct block *value; /* from the source, or NULL */
    uint32_t client_flags;
    int32_t exptime;
    bool expires;
    uint64_t true_at; /* when the source may last have had it */
    uint64_t flushes_seen;

    char text[]; /* the key */
};

/*
 * For a mirror of the current view. NULL if its queue is full: reads get only half of it. The
 * errand must have a job or be put off whenever its thread goes on to other work.
 */
struct errand *errand_new(const struct pool *mirror, const struct command *command,
                          enum mirror_kind kind, size_t value_size);
void errand_free(struct errand *errand);

/* Makes the queue count this many bytes of value for it. False if there is no room. */
bool errand_resize(struct errand *errand, size_t value_size);

/* Calls `resume` in a moment, unless the errand is abandoned first, which frees it. */
void errand_put_off(struct errand *errand, void (*resume)(struct errand *errand));

/* Stops carrying the key, and records it as missed. */
void errand_give_up(struct errand *errand);

/* Call it when this thread has left a view. */
void errands_review(const struct view *left);

/* What `mirror`, of `view`, is in the current view; or NULL if it has changed since, or gone. */
const struct pool *mirror_if_unchanged(const struct view *view, const struct pool *mirror);
