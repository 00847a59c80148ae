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

TAILQ_HEAD(key_claims, key_claim);

struct key_claim {
    struct task granted; /* the claimant sets granted.run */
    bool exclusive;
    /*
     * Unless this is 0, the claim takes the place of the last one that waits, if that has the same
     * key and kind. That one is next after it, unless keylock_supersede() comes first.
     */
    uint64_t kind;
    bool is_superseded; /* `granted` runs, but it holds nothing */

    struct lock_key key;
    struct loop *loop;
    uint64_t hash;
    struct key_claims displaced;
    TAILQ_ENTRY(key_claim) entry;
};

/* Runs claim->granted later, on this thread, once the lock is held. It borrows the key. */
void keylock_acquire(struct key_claim *claim, struct lock_key key, bool exclusive);
void keylock_release(struct key_claim *claim);

/* For a claim whose work has made that of the claims that it displaced needless. */
void keylock_supersede(struct key_claim *claim);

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
