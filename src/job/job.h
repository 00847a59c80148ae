/*
 * Work on one key that takes several steps or servers: the machinery under replicas, hand-over,
 * failover and cleaning.
 *
 * A job knows the key's places. Its homes are the servers that should have the item, and its strays
 * are previous owners that still may. Every job keeps one rule: a place that is up, and has no
 * missed record of the key, holds the newest value or nothing.
 *
 * Jobs wait until every thread routes by their placement, and then for the key's lock, which those
 * that only look may share. Each step sends calls, and names the step that follows their replies.
 */
#pragma once

#include "job/keylock.h"
#include "route/request.h"

enum role {
    ROLE_HOME,
    ROLE_STRAY,
    ROLE_ORPHAN, /* what it holds of the key, if anything, is only fit to be deleted */
};

struct place {
    struct call call;
    struct command command;
    struct job *job;
    const struct member *member; /* or NULL for an orphan */
    struct server *server;
    struct server *alias; /* another spelling of it, or NULL */
    enum role role;
    bool up;       /* and has failed no call of this job */
    bool dirty;    /* has a missed record of the key */
    bool asked;    /* in the step that has just ended */
    bool has_item; /* as far as this job has seen */
    bool lacks_item;
    bool has_copy; /* stored by this job, and not yet verified */
    uint64_t copy_cas;
    struct missed_record record;
};

/* An item on its way from one place to others. */
struct item {
    struct block *value; /* with its CRLF; NULL when there is none that may be copied */
    uint64_t cas;
    uint32_t client_flags;
    int32_t exptime;
    char flags[48]; /* the above, as ms wants them */
    bool base64;
    size_t size;     /* the largest that a place has reported */
    size_t reserved; /* of the thread's memory for items */
};

typedef void job_step(struct job *job);

struct job {
    struct view *view;
    const struct pool *pool;
    const struct handover *handover;
    uint32_t position;
    struct command command; /* the client's, or just a key */
    struct request *request;
    void (*on_end)(void *context, bool complete);
    void *context;

    struct key_claim claim;
    STAILQ_ENTRY(job) parked; /* until its placement is agreed, or there is memory for its item */
    job_step *next_step;
    job_step *after_cleaning;
    job_step *after_looking;
    job_step *after_gathering;
    job_step *after_fetching;
    unsigned calls_pending;
    enum outcome failure; /* the last one */
    uint64_t flushes_seen;

    struct server *absent_owner; /* under failover, when places[0] is its stand-in */
    struct place *chosen;        /* whose reply the client gets */
    struct place *source;        /* of the item */
    struct item item;
    bool copied; /* to a home that lacked it */
    char flags[META_FLAGS_MAX];

    size_t size;
    size_t home_count;
    size_t place_count;
    struct place places[]; /* homes first, in order of rank; the key follows */
};

/* Declares `place`. */
#define FOR_EACH_PLACE(job) \
    for (struct place *place = (job)->places; place < (job)->places + (job)->place_count; place++)

/* Finishes a client's request by way of a job. */
void job_serve(struct request *request);

/* A job with the key's places, and `extra` among them, as an orphan if nothing else. */
struct job *job_new(struct view *view, const struct pool *pool, const struct command *command,
                    struct server *extra);

/* Runs `first` once the job has the key's lock, and knows which places are up and dirty. */
void job_start(struct job *job, bool exclusive, job_step *first);

/* Lets go of a shared lock, and starts again with an exclusive one. */
void job_restart_exclusive(struct job *job, job_step *first);

/* Sends the client's own command. */
void job_forward(struct place *place);

/* Sends a meta command on the job's key. The calling step may still adjust place->command. */
void job_ask(struct place *place, enum verb verb, const char *flags);

/* Runs `step` when all calls are answered. A write that fails is recorded as missed before that. */
void job_then(struct job *job, job_step *step);

/* Records that the place has missed a write of the key. */
void job_record_missed(struct place *place);

/* Keeps the place's reply as the client's. */
void job_take_reply(struct place *place);

/* Finishes the request, if there is one, and frees the job. */
void job_end(struct job *job);

/* Frees what the calling thread keeps for its jobs, once none is left. */
void jobs_stop(void);

static inline bool place_is_usable(const struct place *place)
{
    return place->up && !place->dirty;
}

static inline bool place_answered(const struct place *place, enum reply_kind kind)
{
    return place->asked && place->call.outcome == OUTCOME_ANSWERED && place->call.kind == kind;
}
