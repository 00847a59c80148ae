/* First-come locks on single keys, shared by all threads. Waiting for one never blocks a thread. */
#pragma once

#include <stddef.h>

#include "base/loop.h"

struct key_claim {
    struct task granted; /* the claimant sets granted.run */
    bool exclusive;
    struct loop *loop;
    uint64_t hash;
    STAILQ_ENTRY(key_claim) entry;
};

/* Runs claim->granted later, on this thread, once the lock is held. */
void keylock_acquire(struct key_claim *claim, const char *key, size_t length, bool exclusive);
void keylock_release(struct key_claim *claim);

/*
 * Holds the lock at once, beside whoever has it, for a write that was sent without it. Later claims
 * wait until each pin has been taken out.
 */
void keylock_pin(const char *key, size_t length);
void keylock_unpin(const char *key, size_t length);

/* For a claim that holds its lock: whether another waits for it. */
bool keylock_is_awaited(const struct key_claim *claim);

bool keylock_is_held(const char *key, size_t length);
