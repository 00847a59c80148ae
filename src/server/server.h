/* One address of a memcached: where it leads, its health and its counters. It outlives reloads. */
#pragma once

#include <sys/queue.h>
#include <time.h>

#include "auth/access.h"
#include "net/address.h"
#include "protocol/codec.h"
#include "server/ledger.h"
#include "stats/counters.h"
#include "stats/window.h"

struct alias_check;
struct link;

/* One thread's connection to the server, and its counters. Only that thread writes it. */
struct lane {
    _Alignas(64) struct link *link;
    tally requests;
    tally errors; /* requests that got no reply, for any cause */
    tally timeouts;
    tally error_replies; /* SERVER_ERROR */
    tally refused;       /* clients' requests that failed unsent, since it was out of use */
    tally connects;      /* connections on which it has answered */
    tally disconnects;
    tally queue_depth;
    tally bytes_read;
    tally bytes_written;
    struct histogram latency;
    uint64_t bulk_moved_at; /* when another MiB of large values had last been sent or received */
};

/* What the map says of the server. map/ writes it, and any thread reads it. */
struct map_flags {
    _Atomic bool is_trusted;   /* this proxy's file has named it, or it has shown the pool's map */
    _Atomic bool is_contested; /* it shows another pool's map */
    _Atomic bool reached_by_others; /* it fails for this proxy alone */
    _Atomic uint32_t outage;        /* the id of its latest; set before the ledger's `presence` */
    _Atomic uint32_t confirmed_id;  /* of the endpoint at which its name has the map's memcached */

    /* Only for a replica. See map/refill.h. */
    _Atomic bool lacks_keys;
    _Atomic bool is_refilling; /* and nothing holds its refill up */
    _Atomic unsigned refilled_percent;
    _Atomic uint32_t judged_boot; /* the boot that those two were worked out for */
    _Atomic uint64_t round_trip;  /* of its latest answers in the janitor's rounds */
};

/*
 * Where its name leads. The endpoint in use is the chosen one, or else the answer. Each has its
 * endpoint_id(), or 0 while it is empty. The server's mutex guards both.
 */
struct server_name {
    bool is_looked_up;      /* false for an IP address or a path, which has none of the rest */
    struct endpoint answer; /* from this proxy's resolver; the main thread writes it */
    _Atomic uint32_t answer_id;
    struct endpoint chosen; /* by the janitor, or by an earlier process */
    _Atomic uint32_t chosen_id;
};

/* Identifies one run of a memcached process. backend/aliases.c writes it; any thread reads it. */
struct boot {
    _Atomic uint32_t id;         /* an odd hash of its pid and start time; or 0 */
    _Atomic uint64_t connection; /* the janitor's when that was asked, from 1; set after it */
};

/* When to probe the server. Only backend/probe.c uses it. */
struct probing {
    uint64_t due;
    uint64_t backoff;
    unsigned successes;        /* since the last failure */
    unsigned endpoint_version; /* that was last probed */
    bool is_under_way;
    bool too_old_logged;
};

/* One round of deleting the keys that are on record. Only map/invalidator.c uses it. */
struct invalidation {
    size_t jobs;
    size_t records_before;
};

/* Where the server's access came from. Only placement/accesses.c sets it, or else the journal. */
struct access_origin {
    uint64_t round;          /* the accesses_assign() call that set it, or 0 */
    struct encoder settings; /* see config/pool_access.h */
};

struct trouble {
    char cause[192]; /* of its latest failure; empty while it is not down */
    time_t since;    /* when it went down or came up, or else was made */
};

/* Whether the server may be used, as far as its aliases go: see backend/aliases.h. */
enum admission {
    ADMISSION_SOON, /* its check has just begun, and the first lease waits for it */
    ADMISSION_OVERDUE,
    ADMISSION_GRANTED,
    ADMISSION_BARRED, /* another tenant has that memcached */
};

/* Only backend/aliases.c writes it. */
struct alias_state {
    struct alias_check *check;    /* or NULL */
    bool is_silent;               /* it has a check, and was down when that last looked */
    _Atomic bool outage_suspends; /* its admission, until it has been checked again */
};

/* Only server.c writes it, but for the lanes and the parts whose types name another owner. */
struct server {
    /* Read for every request, and seldom written. */
    struct lane *lanes;
    struct ledger *_Atomic ledger;
    _Atomic bool down;
    struct map_flags map;
    _Atomic enum admission admission;
    _Atomic uint32_t endpoint_id; /* 0 unless it has a name that has resolved */
    _Atomic unsigned failures;
    _Atomic unsigned endpoint_version; /* 0 until the name has resolved; rises with `access` too */
    _Atomic uint64_t machine;          /* equal for aliases; 0 until the name has resolved */
    _Atomic uint64_t answering_since;  /* the first good probe since the last failure, or 0 */

    uint32_t id; /* never 0, never reused */
    struct address address;

    pthread_mutex_t mutex; /* guards the next three */
    struct trouble trouble;
    struct endpoint endpoint;
    struct access *access;

    _Atomic uint64_t admitted_at;   /* or 0. An outage does not reset it. */
    struct ledger **former_ledgers; /* which other threads may still be reading */
    size_t former_ledger_count;
    unsigned references;
    LIST_ENTRY(server) registry;

    struct server_name name;
    struct boot boot;
    struct probing probing;
    struct invalidation invalidation;
    struct access_origin access_origin;
    struct alias_state aliases;
    struct window recent; /* admin/recent.c writes it */
    bool was_whole;       /* for the status: it needed no refill before an upgrade */
};

/* Main thread, before the first server exists. */
void servers_set_lane_count(unsigned count);

/* Main thread. `resolve` gives a new server's name its endpoint, or returns false. */
void servers_set_resolver(bool (*resolve)(const struct address *address,
                                          struct endpoint *endpoint));

/* Main thread. Finds the server at `address`, or makes it. */
struct server *server_acquire(const struct address *address);
struct server *server_retain(struct server *server);
void server_release(struct server *server);

/* Main thread. NULL when there is no server at `address`. */
struct server *server_find(const struct address *address);
struct server *server_find_by_text(const char *address);

/* Main thread. Walks through all the servers that exist, from NULL to NULL. */
struct server *servers_next(const struct server *server);

/* Main thread. Makes and acquires a server as an earlier process had it. `endpoint` may be NULL. */
struct server *server_restore(const struct address *address, const struct endpoint *endpoint,
                              struct ledger *ledger);

/*
 * Main thread. Says where the resolver now points the server's name. If that changes its endpoint,
 * connections follow, and it has to be admitted and confirmed anew.
 */
void server_set_answer(struct server *server, const struct endpoint *answer);

/* Main thread. Carries out each server_choose(). Returns whether an endpoint has changed. */
bool servers_repoint(void);

/* Main thread. Connections are renewed if that is news, each once its calls are answered. */
void server_set_access(struct server *server, struct access *access);

/* Main thread. For ADMISSION_BARRED, call server_bar() instead. */
void server_set_admission(struct server *server, enum admission admission);

/* Main thread. What an earlier process knew of its aliases. `machine` may be 0. */
void server_restore_admission(struct server *server, uint64_t machine, bool was_admitted);

/* Main thread. Has it count as admitted just now, and so later than all the others. */
void server_renew_admission(struct server *server);

/*
 * Main thread. The server is down for that cause, with a ledger of its own. If the other tenant
 * uses its memcached, it is cleaned before it is read again.
 */
void server_bar(struct server *server, const char *cause, bool is_used_by_other);

/*
 * Main thread. Takes the server out of use until its aliases are checked again, and unshares its
 * ledger.
 */
void server_set_aside(struct server *server);

/* Main thread. These note whether two addresses are one memcached, in `machine`. */
void server_make_alias(struct server *server, const struct server *other);
void server_part_from_aliases(struct server *server);

/* Main thread. Whether it has been found to be a memcached that had another address. */
bool server_is_alias(const struct server *server);

/* Main thread. Gives `server` the ledger of `other`, and moves its own records there. */
void server_share_ledger(struct server *server, const struct server *other);

/* The rest may be called from any thread. */

/*
 * Returns the endpoint's version, which is 0 when there is none yet. Unless `access` is NULL, the
 * caller releases what it gets there.
 */
unsigned server_get_endpoint(struct server *server, struct endpoint *endpoint,
                             struct access **access);

struct endpoint server_get_answer(struct server *server);

/* The janitor. Asks for that endpoint whatever the resolver says, or with NULL for its answer. */
void server_choose(struct server *server, const struct endpoint *endpoint);

/* The lane that the janitor thread uses for this server. */
struct lane *server_janitor_lane(const struct server *server);

/* Adds up the workers' lanes, leaving out the janitor's probes and sweeps. */
void server_sum_lanes(const struct server *server, struct lane *total);

/* Whether `lacks_keys` is up to date. A restart ends the janitor's connection, and so this. */
bool server_has_known_boot(const struct server *server);

/* Enough failures in a row mark the server down; `cause` then goes into the log. */
void server_failed(struct server *server, unsigned failures, const char *cause);
void server_mark_up(struct server *server);
struct trouble server_get_trouble(struct server *server);

/* Resets the count of failures in a row. */
static inline void server_answered(struct server *server)
{
    if (server->failures)
        server->failures = 0;
}

/* Whether both addresses lead to one memcached. */
static inline bool server_is_same(const struct server *a, const struct server *b)
{
    return a == b || a->ledger == b->ledger;
}

static inline bool server_is_admitted(const struct server *server)
{
    return server->admission == ADMISSION_GRANTED;
}

/* Whether it is only its check that keeps it from being used. */
static inline bool server_awaits_admission(const struct server *server)
{
    enum admission admission = server->admission;
    return admission <= ADMISSION_OVERDUE && !server->down && server->failures == 0;
}

/* Whether its name leads to the same memcached as for the other proxies: see map/addresses.h. */
static inline bool server_is_confirmed(const struct server *server)
{
    return server->map.confirmed_id == server->endpoint_id;
}

/* Its name does not resolve, and its address may be outdated. It then counts as nobody's alias. */
static inline bool server_has_unproven_address(const struct server *server)
{
    return !server->name.answer_id && !server_is_confirmed(server);
}

/* Whether requests may be sent to it. ledger_withholds() says whether it may be read. */
static inline bool server_is_up(const struct server *server)
{
    return !server->down && server->map.is_trusted && !server->map.is_contested &&
           server_is_admitted(server) && server_is_confirmed(server) &&
           !server->ledger->map.has_unconfirmed_name;
}
