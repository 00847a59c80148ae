/* First-come locks on single keys, shared by all threads. Waiting for one never blocks a thread. */
#pragma once

#include <stddef.h>

#include "base/loop.h"

struct key_lock;

struct key_claim {
    struct task granted; /* the claimant sets granted.run */
    bool exclusive;
    struct loop *loop;
    struct key_lock *lock;
    STAILQ_ENTRY(key_claim) entry;
};

/* Runs claim->granted later, on this thread, once the lock is held. */
void keylock_acquire(struct key_claim *claim, const char *key, size_t length, bool exclusive);
void keylock_release(struct key_claim *claim);
