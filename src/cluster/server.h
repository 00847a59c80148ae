/* What all threads know of the memcached at one address. It outlives reloads. */
#pragma once

#include <sys/queue.h>

#include "cluster/missed.h"
#include "net/address.h"
#include "stats/counters.h"

struct link;

/* One thread's dealings with the server. Only that thread writes it. */
struct lane {
    _Alignas(64) struct link *link;
    tally requests;
    tally errors; /* requests that got no reply, for any cause */
    tally timeouts;
    tally queue_depth;
    struct histogram latency;
};

/* The flushes that a server missed. */
struct flush_debt {
    uint64_t serial; /* changes with each one */
    bool immediate;
    uint64_t due; /* of the last delayed one, or 0 */
};

/* The janitor's own notes on the server. */
struct upkeep {
    uint64_t probe_at;
    uint64_t backoff;
    unsigned good_probes;
    unsigned endpoint_version;
    size_t keys_cleaning;
    size_t keys_dirty; /* when that round of cleaning began */
    bool probing;
    bool flushing;
};

struct server {
    /* Read for every request, and seldom written. */
    struct lane *lanes;
    _Atomic bool down;
    _Atomic bool owes_flush; /* it missed a flush, so nothing on it may be read */
    _Atomic unsigned failures;
    _Atomic unsigned endpoint_version; /* 0 until the name has resolved */
    struct missed missed;

    _Atomic unsigned abandoned;       /* connections whose writes may yet run */
    _Atomic uint64_t answering_since; /* the first good probe since the last failure, or 0 */

    uint32_t id; /* never 0, never reused */
    struct address address;

    pthread_mutex_t mutex; /* guards the next two */
    struct endpoint endpoint;
    struct flush_debt debt;

    struct upkeep upkeep;

    unsigned references;
    LIST_ENTRY(server) registry;
};

/* Main thread, before the first server exists. */
void servers_set_lane_count(unsigned count);

/* Main thread. Finds the server at `address`, or makes it; a name starts out unresolved. */
struct server *server_acquire(const struct address *address);
struct server *server_retain(struct server *server);
void server_release(struct server *server);

/* Main thread. Says where the server's name now points. Connections follow if that is news. */
void server_set_endpoint(struct server *server, const struct endpoint *endpoint);

/* The rest may be called from any thread. */

/* Returns the endpoint's version, which is 0 when there is none yet. */
unsigned server_get_endpoint(struct server *server, struct endpoint *endpoint);

/* Adds up the workers' lanes, leaving out the janitor's probes and sweeps. */
void server_sum_lanes(const struct server *server, struct lane *total);

/* Enough failures in a row mark the server down; `cause` then goes into the log. */
void server_failed(struct server *server, unsigned failures, const char *cause);
void server_mark_up(struct server *server);

/* `due` is when the flush should take effect, or 0 for at once. */
void server_owe_flush(struct server *server, uint64_t due);
struct flush_debt server_flush_debt(struct server *server);

/* Cancels the immediate part of `paid` if it has one, else all, unless the debt has grown since. */
void server_flush_paid(struct server *server, const struct flush_debt *paid);

static inline void server_answered(struct server *server)
{
    if (server->failures)
        server->failures = 0;
}

static inline bool server_is_up(const struct server *server)
{
    return !server->down && !server->owes_flush;
}
