/*
 * What each client address has used of a rule's limits, in a table of fixed size that all workers
 * share. A bucket holds the instants until which its requests and its bytes are paid for: this is
 * the generic cell rate algorithm. One that has been idle has a second's worth in hand.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The time that a request takes at the permitted rates, in nanoseconds. */
struct charge {
    uint64_t bucket; /* any number that stands for the address, the rule and its limits */
    int64_t requests;
    int64_t bytes;
    bool is_read; /* its reply is paid for in advance, going by the bucket's recent ones */
};

/* Main thread, before any other call. Only the first has an effect. */
void buckets_start(void);

/* Returns the instant at which the request may go ahead. A cost of 0 waits for nothing. */
uint64_t buckets_charge(const struct charge *request);

/* For a request that has been charged, and does not go ahead after all. */
void buckets_refund(const struct charge *request);

/* Charges for a reply, less what was paid in advance. */
void buckets_settle(const struct charge *reply);

/* What an upgrade keeps of a bucket. The instants are in nanoseconds. */
struct bucket_state {
    uint64_t id;
    int64_t requests_due;
    int64_t bytes_due;
};

/* Returns those in use, for the caller to free. */
struct bucket_state *buckets_save(size_t *count);
void buckets_restore(struct bucket_state state);
