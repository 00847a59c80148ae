/*
 * A timer for clients that are held back. libevent's own go by the kernel's ticks, and so would let
 * milliseconds' worth of a flood through at once, for others to wait behind.
 */
#pragma once

#include "base/clock.h"
#include "base/loop.h"

/* A worker wakes for naps no more often than this. */
#define NAP_STEP (MILLISECOND / 4)

/* It starts as zeros, but for `wake`. */
struct nap {
    struct task *wake; /* is deferred at its end, or earlier */
    uint64_t until;    /* while it is in the worker's queue, or else 0 */
    struct event *coarse;
    bool was_long; /* set as it wakes from a long one; for its owner to clear */
    TAILQ_ENTRY(nap) entry;
};

/* Wakes by `until`, and within a fifth of a second. It replaces an earlier start. */
void nap_start(struct nap *nap, uint64_t until);

/* Cancels it, and frees what it holds. */
void nap_stop(struct nap *nap);

/* Frees what the calling worker keeps, once it has no clients. */
void naps_stop(void);
