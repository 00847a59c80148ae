/*
 * Work on one key that takes several steps or servers: the machinery under replicas, hand-over,
 * failover and missed writes. runner.h starts a job; this is what its steps use.
 *
 * A job knows the key's targets: its replicas, which should have the item, and its previous owners,
 * which still may. Every job keeps one rule: a target that is up and has no record of the key holds
 * the newest value or nothing, unless it is withheld.
 *
 * A job has one way to continue: its plan. A step sends calls, and may put more steps at the front
 * of the plan. The next step runs once every call has been answered.
 */
#pragma once

#include "backend/call.h"
#include "backend/view.h"
#include "placement/keylock.h"

enum role {
    ROLE_REPLICA,
    ROLE_PREVIOUS_OWNER,
    ROLE_LEFTOVER, /* what it holds of the key, if anything, is only fit to be deleted */
};

/* One server that has, or should have, the job's key. */
struct target {
    struct call call;
    struct command command;    /* the job's own last command to it */
    struct item_fields fields; /* of its last reply */
    struct job *job;
    const struct node *node; /* NULL for a server that no placement names */
    struct server *server;
    struct ledger *ledger; /* that the server had when the job found it */
    uint32_t outage;       /* its latest by then */
    enum role role;
    struct missed_record record;

    bool stands_in;  /* see failover.h */
    bool up;         /* it is up, is not out, and has failed no call of this job */
    bool has_failed; /* a call of this job to it has failed */
    bool withheld;   /* see ledger.h */
    bool dirty;      /* may hold a stale value */
    bool is_behind;  /* it has missed this job's write: see confirm.h */
    bool has_stored; /* the client's value, beside the decider */
    bool is_final;   /* the deletion that was sent ends its record: see invalidate.c */
    bool asked;      /* in the step that is running */
    bool answered;   /* its call in the previous step has ended, perhaps by failing */

    /* As far as this job has seen. */
    bool has_item;
    bool lacks_item;
    bool has_copy; /* stored by this job, and not yet verified */
    uint64_t copy_cas;
};

/* An item on its way from one target to others. item.c writes it. */
struct item {
    struct target *source;
    struct block *value; /* with its CRLF; NULL when there is none that may be copied */
    struct item_fields fields;
    uint64_t asked_at;
    int32_t seconds_given;     /* to its copies, or 0 for ever */
    char flags[48];            /* of the command that is storing or trimming them */
    size_t size;               /* the largest that a target has reported */
    size_t reserved;           /* of the thread's memory for items */
    bool is_uncopyable;        /* it is marked, or about to expire */
    bool is_refused;           /* a server would not give or take it */
    STAILQ_ENTRY(job) waiting; /* for memory */
};

enum { STAND_IN_KEY_SIZE = 56 };

/* The server that takes the command for an owner that is out: see failover.h. */
struct stand_in {
    bool is_used;           /* it is targets[0] */
    struct command command; /* the client's, under `key` */
    char key[STAND_IN_KEY_SIZE];
};

/* See copylock.h. */
struct copylock {
    struct copylock_attempt *attempt; /* from the first request until the release; else NULL */
    uint32_t owner;                   /* the client flags of this job's locks */
    bool is_held;
    bool was_tried;
    bool may_have_orphan; /* a lock that it has asked for, and never heard of */
    bool was_lost;        /* another proxy may have had it meanwhile */
};

/* What confirm.h has to know of a write. */
struct write_outcome {
    const struct pool *routed_by; /* the pool as it was when the write began */
    struct server *decider;       /* the server whose reply decides the write, or NULL */
    bool has_cleared_replica;     /* instead of giving it the result */
    bool has_abandoned_store;     /* a value of its own may yet land, after a newer one */
};

/* The server that a read has asked on the direct path, before it became a job. */
struct read_attempt {
    const struct server *server; /* only to be compared */
    enum outcome outcome;        /* a miss, if it was answered */
};

/* See repair.h. */
struct repair {
    bool is_under_way; /* a call that fails now has changed nothing that a client wrote */
    bool is_held_up;   /* a copy was not made, for want of the lease, the lock or its source */
};

struct job_result {
    enum outcome outcome;
    enum reply_kind kind;
    bool marked;         /* as in a call */
    struct block *reply; /* or NULL; the callback may take it */
    bool complete;       /* every replica was usable, and no copy was held up */
    bool is_refused;     /* a server would not give or take the item */
    bool is_superseded;  /* a later `set` has stored its value instead */
    bool item_lost;      /* it was deleted, though no replica would take it */
};

typedef void job_step(struct job *job);
typedef void job_callback(void *context, struct job_result *result);

enum { JOB_PLAN_MAX = 20, JOB_ENDING_STEPS = 2 };

struct job {
    struct command command; /* a client's, or just a key */
    struct block *value;    /* the client's */
    struct job_result result;

    job_step *plan[JOB_PLAN_MAX]; /* the next step is the last */
    unsigned plan_length;
    unsigned waits;  /* for calls, the lock or memory */
    unsigned rounds; /* how often it has started again */
    bool expired;    /* its deadline has passed, and its client has been answered */
    struct task paused;

    /* Set each time that it gets the key's lock: see targets.h. */
    const struct view *view;
    const struct pool *pool;
    const struct handover *handover;
    uint32_t position;
    uint32_t max_ttl;
    uint64_t flushes_seen;
    struct target *targets; /* replicas first, in order of rank */
    size_t target_count;
    size_t replica_count;
    bool may_copy;         /* the key has several targets, between which its item is copied */
    enum outcome failure;  /* of the last call that failed */
    struct target *chosen; /* whose reply the client gets */

    struct stand_in stand_in;
    struct copylock copylock;
    struct item item;
    struct repair repair;
    struct write_outcome write;
    struct read_attempt tried;
};

/* Declares `target`. */
#define FOR_EACH_TARGET(job) \
    for (struct target *target = (job)->targets; target != job_targets_end(job); target++)

static inline struct target *job_targets_end(const struct job *job)
{
    return job->targets ? job->targets + job->target_count : NULL;
}

/* Puts these steps, in this order, at the front of the plan. */
#define job_then(job, ...) job_plan(job, (job_step *const[]){__VA_ARGS__, NULL})
void job_plan(struct job *job, job_step *const *steps);

/* Drops the rest of the plan, but for the steps that end the job. */
void job_finish(struct job *job);

/* Holds the next step back until a matching job_continue(). Calls do this by themselves. */
void job_wait(struct job *job);
void job_continue(struct job *job);

/* The client's command, under the name that the target has for its key. */
static inline const struct command *target_command(const struct target *target)
{
    return target->stands_in ? &target->job->stand_in.command : &target->job->command;
}

/* Sends the client's own command. A write that fails is recorded as missed. */
void job_forward(struct target *target);

/*
 * Sends a meta command on the job's key. The calling step may still adjust target->command. To a
 * server that is too old for it, `md` goes as `delete`, and `me` as `gets`.
 */
void job_ask(struct target *target, enum verb verb, const char *flags);

/* Sends `md` with these flags, to take effect only on the item with this token. */
void job_delete_version(struct target *target, uint64_t cas, const char *flags);

/* Records that the target's copy of the key may be stale. */
void job_record_stale(struct target *target);

/* Keeps the target's reply as the client's. */
void job_take_reply(struct target *target);

/* Takes the target out of this job after a call to it has failed. */
static inline void target_note_failure(struct target *target, enum outcome outcome)
{
    target->up = false;
    target->has_failed = true;
    target->job->failure = outcome;
}

/* Whether the job may believe what the target has for the key. */
static inline bool target_is_usable(const struct target *target)
{
    return target->up && !target->dirty && !target->withheld;
}

/* Whether it has left since the job found it, so that other proxies may have written without it. */
bool target_has_left(const struct target *target);

/* Whether the target answered the previous step's call with that kind of reply. */
static inline bool target_replied(const struct target *target, enum reply_kind kind)
{
    return target->answered && target->call.outcome == OUTCOME_ANSWERED &&
           target->call.kind == kind;
}
