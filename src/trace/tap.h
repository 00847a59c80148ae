/*
 * A tap collects a record of each request that its filter takes, for a reader on the main thread.
 */
#pragma once

#include "trace/trace_record.h"

enum { TAPS_MAX = 4, TAP_CAPACITY = 2048 };

struct tap_filter {
    struct peer client; /* a pattern, or PEER_UNKNOWN for all */
    size_t prefix_length;
    char prefix[KEY_MAX];
};

struct tap;

/* Workers. A tap that is full only counts what it loses. */
void taps_offer(const struct ended_request *ended);

/* The rest is for the main thread. */

/* NULL if TAPS_MAX are open. */
struct tap *tap_open(const struct tap_filter *filter);
void tap_close(struct tap *tap);

struct tap_catch {
    const struct trace_record *records; /* which last until the next call */
    size_t count;
    uint64_t dropped; /* records that found the tap full */
};

/* Returns what the tap has collected since the last call. */
struct tap_catch tap_empty(struct tap *tap);
