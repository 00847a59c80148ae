/*
 * The table behind `miss_lock`: which client is to store each key that has missed, and who waits
 * for whom. All workers share it. It holds no values, so losing a lock only costs a recompute.
 */
#pragma once

#include <sys/queue.h>

#include "protocol/codec.h"

enum { MISS_WAITERS_MAX = 4096 };

/* One client's part in the table. It starts as zeros. */
struct miss_waiter {
    uint64_t id;    /* given when it first misses */
    uint64_t key;   /* the hash of the key that it waits for */
    uint64_t until; /* when it stops waiting; 0 unless it waits */
    LIST_ENTRY(miss_waiter) by_id;
    LIST_ENTRY(miss_waiter) of_thread;
};

struct miss {
    uint64_t key;      /* a hash */
    uint64_t asked_at; /* no later than the read was sent */
    uint64_t duration; /* of a lock on the key */
    uint64_t until;    /* the client's patience */
};

/*
 * Returns true if the client now waits. Otherwise the miss is to be answered: the client has the
 * lock, or its patience is spent, or waiting would deadlock, or too many wait.
 */
bool misslocks_note_miss(struct miss_waiter *waiter, struct miss miss);

/* Ends the key's lock, if it has one. */
void misslocks_release(uint64_t key);

/* Ends the client's wait, if it waits. */
void misslocks_cancel(struct miss_waiter *waiter);

/*
 * Ends the waits of this thread's clients that should read again, or of `all`. `wake` runs for each
 * with the table locked. Returns how many were waiting.
 */
size_t misslocks_wake(bool all, void (*wake)(struct miss_waiter *waiter));

/* For an upgrade, while no client is served. */
void misslocks_pack(struct encoder *out);
void misslocks_unpack(struct decoder *in);
