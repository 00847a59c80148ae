/*
 * What the workers count. Each thread writes only its own set, with plain stores, and any thread
 * may add the sets up.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* X(identifier, metric, label or "", help). Rows of one metric are adjacent; the first has help. */
#define COUNTER_TABLE(X)                                                                           \
    X(GET, "requests_total", "command=\"get\"", "Requests by command; each key of a get is one.")  \
    X(GETS, "requests_total", "command=\"gets\"", "")                                              \
    X(GAT, "requests_total", "command=\"gat\"", "")                                                \
    X(GATS, "requests_total", "command=\"gats\"", "")                                              \
    X(SET, "requests_total", "command=\"set\"", "")                                                \
    X(ADD, "requests_total", "command=\"add\"", "")                                                \
    X(REPLACE, "requests_total", "command=\"replace\"", "")                                        \
    X(APPEND, "requests_total", "command=\"append\"", "")                                          \
    X(PREPEND, "requests_total", "command=\"prepend\"", "")                                        \
    X(CAS, "requests_total", "command=\"cas\"", "")                                                \
    X(DELETE, "requests_total", "command=\"delete\"", "")                                          \
    X(INCR, "requests_total", "command=\"incr\"", "")                                              \
    X(DECR, "requests_total", "command=\"decr\"", "")                                              \
    X(TOUCH, "requests_total", "command=\"touch\"", "")                                            \
    X(MG, "requests_total", "command=\"mg\"", "")                                                  \
    X(MS, "requests_total", "command=\"ms\"", "")                                                  \
    X(MD, "requests_total", "command=\"md\"", "")                                                  \
    X(MA, "requests_total", "command=\"ma\"", "")                                                  \
    X(ME, "requests_total", "command=\"me\"", "")                                                  \
    X(MN, "requests_total", "command=\"mn\"", "")                                                  \
    X(FLUSH_ALL, "requests_total", "command=\"flush_all\"", "")                                    \
    X(VERSION, "requests_total", "command=\"version\"", "")                                        \
    X(VERBOSITY, "requests_total", "command=\"verbosity\"", "")                                    \
    X(STATS, "requests_total", "command=\"stats\"", "")                                            \
    X(QUIT, "requests_total", "command=\"quit\"", "")                                              \
    X(HITS, "hits_total", "", "Keys that a read found.")                                           \
    X(MISSES, "misses_total", "", "Keys that a read did not find, failed reads included.")         \
    X(BAD_REQUEST, "errors_total", "cause=\"bad_request\"", "Requests that failed, by cause.")     \
    X(TOO_LARGE, "errors_total", "cause=\"too_large\"", "")                                        \
    X(NO_POOL, "errors_total", "cause=\"no_pool\"", "")                                            \
    X(SERVER_DOWN, "errors_total", "cause=\"server_down\"", "")                                    \
    X(TIMEOUT, "errors_total", "cause=\"timeout\"", "")                                            \
    X(CONNECTION, "errors_total", "cause=\"connection\"", "")                                      \
    X(BAD_REPLY, "errors_total", "cause=\"bad_reply\"", "")                                        \
    X(TOO_OLD, "errors_total", "cause=\"server_too_old\"", "")                                     \
    X(SERVER_ERROR, "errors_total", "cause=\"server_error\"", "")                                  \
    X(BYTES_READ, "client_read_bytes_total", "", "Bytes read from clients.")                       \
    X(BYTES_WRITTEN, "client_written_bytes_total", "", "Bytes written to clients.")                \
    X(CONNECTIONS, "client_connections_total", "", "Clients accepted.")                            \
    X(ACCEPT_PAUSES, "accept_pauses_total", "",                                                    \
      "Times that accepting rested for want of descriptors.")                                      \
    X(DROPPED_MAX_CLIENTS, "clients_dropped_total", "reason=\"max_clients\"",                      \
      "Clients that the proxy closed or turned away, by reason.")                                  \
    X(DROPPED_MEMORY_LIMIT, "clients_dropped_total", "reason=\"memory_limit\"", "")                \
    X(DROPPED_LINE_LENGTH, "clients_dropped_total", "reason=\"line_length\"", "")                  \
    X(DROPPED_PROTOCOL, "clients_dropped_total", "reason=\"protocol\"", "")                        \
    X(DROPPED_PROXY_HEADER, "clients_dropped_total", "reason=\"proxy_header\"", "")                \
    X(DROPPED_TLS, "clients_dropped_total", "reason=\"tls\"", "")                                  \
    X(DROPPED_LOGIN, "clients_dropped_total", "reason=\"login\"", "")                              \
    X(DROPPED_RULE, "clients_dropped_total", "reason=\"rule\"", "")                                \
    X(LOGINS_FAILED, "logins_failed_total", "", "Logins with a wrong user or password.")           \
    X(POLLS_FOUND, "busy_polls_total", "found_work=\"yes\"", "Times that a worker polled.")        \
    X(POLLS_MISSED, "busy_polls_total", "found_work=\"no\"", "")                                   \
    X(MISSED_CLEANED, "missed_writes_cleaned_total", "",                                           \
      "Keys deleted from a server because it had missed a write to them.")                         \
    X(MISSED_UNRECORDED, "missed_writes_unrecorded_total", "",                                     \
      "Missed writes that found the records full.")                                                \
    X(FAILOVERS, "failover_requests_total", "", "Requests sent to a stand-in for a down server.")  \
    X(HANDOVER_MOVED, "handover_moved_keys_total", "", "Items moved from a previous owner.")       \
    X(SWEEP_SCANNED, "sweep_scanned_keys_total", "", "Keys that sweeps have looked at.")           \
    X(SWEEP_LOST, "sweep_lost_keys_total", "", "Items that sweeps could not copy, and deleted.")   \
    X(REPLICA_REPAIRS, "replica_repairs_total", "", "Items copied to a replica that lacked them.") \
    X(MISS_LOCK_FOUND, "miss_lock_waits_total", "found=\"yes\"",                                   \
      "Reads that waited for another client to store their key.")                                  \
    X(MISS_LOCK_MISSED, "miss_lock_waits_total", "found=\"no\"", "")                               \
    X(HOT_CACHE_HITS, "hot_cache_hits_total", "", "Reads answered without a fetch of their own.")

/* X(identifier, metric, help) */
#define GAUGE_TABLE(X)                                                                     \
    X(CLIENTS, "clients", "Open client connections.")                                      \
    X(BUFFERED_BYTES, "buffered_bytes", "Memory in requests, replies and the hot cache.")  \
    X(MISS_LOCK_WAITERS, "miss_lock_waiters", "Clients that wait for a key to be stored.") \
    X(HOT_CACHE_BYTES, "hot_cache_bytes", "Memory in the hot cache.")

#define AS_COUNTER(identifier, ...) COUNTER_##identifier,
#define AS_GAUGE(identifier, ...) GAUGE_##identifier,
enum counter { COUNTER_TABLE(AS_COUNTER) COUNTER_COUNT };
enum gauge { GAUGE_TABLE(AS_GAUGE) GAUGE_COUNT };

/* How clients' stores and touches have ended, for `stats`. */
enum result {
    RESULT_SET, /* any store that is none of the next three */
    RESULT_CAS_HIT,
    RESULT_CAS_MISS,
    RESULT_CAS_BADVAL,
    RESULT_TOUCH_HIT,
    RESULT_TOUCH_MISS, /* a failed one too */
    RESULT_COUNT,
};

/* A number with one writer and any readers. */
typedef _Atomic uint64_t tally;

/* A duration goes in the first bucket whose histogram_bound() it is under, or else the last. */
enum { HISTOGRAM_BUCKETS = 20, HISTOGRAM_FIRST_BIT = 4 };

struct histogram {
    tally buckets[HISTOGRAM_BUCKETS];
    tally sum;
};

struct counters {
    _Alignas(64) tally counts[COUNTER_COUNT];
    tally gauges[GAUGE_COUNT];
    tally results[RESULT_COUNT];
    tally clients_closed;
    struct histogram read_latency;
    struct histogram write_latency;
    struct histogram read_sizes;
    struct histogram written_sizes;
};

extern _Thread_local struct counters *thread_counters;

/* Makes set `index` the calling thread's. Workers count from 0, and the janitor comes last. */
void counters_attach(unsigned index);
const struct counters *counters_of(unsigned index);

/*
 * Where the calling thread counts what the clients of one key space do: its own set for space 0,
 * and else a further one, which lasts as long as the process.
 */
struct counters *counters_for_space(uint32_t space);

/* The counts at that space's last `stats reset`. No sum has them. One thread at a time. */
struct counters *counters_baseline(uint32_t space);

/* Adds up the sets of one pool's ports, or for space 0 every set. */
void counters_sum(struct counters *total, uint32_t space);

void counters_subtract(struct counters *total, const struct counters *part);

/* Adds one struct or array to another, of `size` bytes. They hold nothing but tallies. */
void tallies_add(void *total, const void *part, size_t size);

static inline void histogram_merge(struct histogram *total, const struct histogram *part)
{
    tallies_add(total, part, sizeof *total);
}

static inline uint64_t tally_get(const tally *number)
{
    return atomic_load_explicit(number, memory_order_relaxed);
}

static inline void tally_set(tally *number, uint64_t value)
{
    atomic_store_explicit(number, value, memory_order_relaxed);
}

static inline void tally_add(tally *number, uint64_t amount)
{
    tally_set(number, tally_get(number) + amount);
}

static inline void count_in(struct counters *set, enum counter counter, uint64_t amount)
{
    tally_add(&set->counts[counter], amount);
}

static inline void count_by(enum counter counter, uint64_t amount)
{
    count_in(thread_counters, counter, amount);
}

static inline void count_one(enum counter counter)
{
    count_by(counter, 1);
}

static inline void gauge_set(enum gauge gauge, uint64_t value)
{
    tally_set(&thread_counters->gauges[gauge], value);
}

static inline uint64_t histogram_bound(size_t bucket)
{
    return UINT64_C(1) << (HISTOGRAM_FIRST_BIT + bucket);
}

static inline tally *histogram_bucket(struct histogram *histogram, uint64_t value)
{
    int bucket = 64 - HISTOGRAM_FIRST_BIT - __builtin_clzll(value | (histogram_bound(0) - 1));
    return &histogram->buckets[bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1];
}

static inline void histogram_record(struct histogram *histogram, uint64_t duration)
{
    tally_add(histogram_bucket(histogram, duration), 1);
    tally_add(&histogram->sum, duration);
}

/* A size is exact, and often a power of two, so one that equals a bound counts as within it. */
static inline void histogram_record_size(struct histogram *histogram, uint64_t size, uint64_t times)
{
    tally_add(histogram_bucket(histogram, size - (size > 0)), times);
    tally_add(&histogram->sum, size * times);
}
