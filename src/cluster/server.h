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

/*
 * The flushes that the proxy has to make up for. They are only ever sent as immediate ones: in
 * memcached a delayed flush brings back what an earlier flush removed.
 */
struct flush_debt {
    uint64_t serial; /* changes with each one that is owed */
    uint64_t due;    /* of the delayed flush that clients expect, or 0 */
    bool due_lost;   /* the server missed that one, or another flush will cancel it */
};

/* The janitor's own notes on the server. */
struct upkeep {
    uint64_t probe_at;
    uint64_t backoff;
    uint64_t flush_at; /* after a refusal */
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
    _Atomic uint64_t endpoint_hash;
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

/* A client's flush, which the server took or `missed`. `due` is when it takes effect, or 0. */
void server_note_flush(struct server *server, uint64_t due, bool missed);

/* Keeps the server out of use until it has been flushed. */
void server_owe_flush(struct server *server);

/* Names the flush that the server owes by now, or returns 0. */
uint64_t server_flush_owed(struct server *server);

/* Does nothing if the debt has grown since `serial` was returned. */
void server_flush_paid(struct server *server, uint64_t serial);

static inline void server_answered(struct server *server)
{
    if (server->failures)
        server->failures = 0;
}

/* Two spellings of one address, such as a name and its IP, are one memcached with one content. */
static inline bool server_is_same(const struct server *a, const struct server *b)
{
    return a == b ||
           (a->endpoint_version && b->endpoint_version && a->endpoint_hash == b->endpoint_hash);
}

static inline bool server_is_up(const struct server *server)
{
    return !server->down && !server->owes_flush;
}
