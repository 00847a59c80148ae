/* First-come locks on single keys, shared by all threads. Waiting for one never blocks a thread. */
#pragma once

#include <stddef.h>

#include "base/loop.h"
#include "placement/pool.h"
#include "protocol/command.h"

/* Names a lock. The keys of a pool that only its ports reach have locks of their own. */
struct lock_key {
    const char *text;
    size_t length;
    uint32_t space;
};

static inline struct lock_key lock_key_of(const struct pool *pool, const struct command *command)
{
    return (struct lock_key){command->key, command->key_length, pool ? pool->lock_space : 0};
}

enum claim_fate {
    CLAIM_GRANTED,
    CLAIM_SUPERSEDED, /* by one whose work has made its own needless */
    CLAIM_RETURNED,   /* by one whose work has failed */
};

TAILQ_HEAD(key_claims, key_claim);

struct key_claim {
    struct task granted; /* the claimant sets granted.run */
    bool exclusive;
    /*
     * Unless this is 0, the claim supersedes one with the same key and kind that is the last to
     * wait, and takes its place. A superseded claim is told so by `granted`, and holds nothing.
     */
    uint64_t kind;
    enum claim_fate fate;

    struct lock_key key;
    struct loop *loop;
    uint64_t hash;
    struct key_claims superseded;
    TAILQ_ENTRY(key_claim) entry;
};

/* Runs claim->granted later, on this thread, once the lock is held. It borrows the key. */
void keylock_acquire(struct key_claim *claim, struct lock_key key, bool exclusive);
void keylock_release(struct key_claim *claim);

/* Tells the claims that this one has superseded their fate. */
void keylock_end_superseded(struct key_claim *claim, enum claim_fate fate);

/*
 * Holds the lock at once, beside whoever has it, for a write that was sent without it. Later claims
 * wait until each pin has been taken out. It returns what keylock_unpin() takes.
 */
uint64_t keylock_pin(struct lock_key key);
void keylock_unpin(uint64_t pin);

/* For a claim that holds its lock: whether another waits for it. */
bool keylock_is_awaited(const struct key_claim *claim);

/* Whether any claim or pin has the key's lock. */
bool keylock_is_held(struct lock_key key);
