#include "server/server.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "server/lease.h"
#include "server/observer.h"

enum { FAILURES_UNTIL_DOWN = 3 };

static LIST_HEAD(, server) registry;
static unsigned lane_count = 1;
static uint32_t last_id;
static bool (*resolve_name)(const struct address *address, struct endpoint *endpoint);

void servers_set_lane_count(unsigned count)
{
    lane_count = count;
}

void servers_set_resolver(bool (*resolve)(const struct address *address, struct endpoint *endpoint))
{
    resolve_name = resolve;
}

static void move_to(struct server *server, const struct endpoint *endpoint, uint64_t hash)
{
    if (observer)
        observer->server(server, server->ledger, endpoint);
    server->endpoint = *endpoint;
    server->endpoint_hash = hash;
    server->endpoint_version++;
}

uint64_t server_hash_endpoint(const struct endpoint *endpoint)
{
    return XXH3_64bits(&endpoint->storage, endpoint->length);
}

static const struct server *find_at(uint64_t endpoint_hash)
{
    const struct server *server;
    LIST_FOREACH (server, &registry, registry)
        if (server->endpoint_version && server->endpoint_hash == endpoint_hash)
            break;
    return server;
}

static bool join_alias(struct server *server, const struct endpoint *endpoint)
{
    uint64_t hash = server_hash_endpoint(endpoint);
    const struct server *alias = find_at(hash);
    if (!alias)
        return false;
    server->ledger = alias->ledger;
    server->ledger->references++;
    move_to(server, endpoint, hash);
    return true;
}

static struct server *server_allocate(const struct address *address)
{
    struct server *server = xcalloc(1, sizeof *server);
    size_t lanes_size = lane_count * sizeof(struct lane);
    server->lanes = allocated(aligned_alloc(_Alignof(struct lane), lanes_size));
    memset(server->lanes, 0, lanes_size);
    server->id = ++last_id;
    server->trouble.since = time(NULL);
    server->address = *address;
    pthread_mutex_init(&server->mutex, NULL);
    return server;
}

static struct server *server_new(const struct address *address)
{
    struct server *server = server_allocate(address);
    struct endpoint endpoint;
    bool resolved = address_to_endpoint(address, &endpoint) ||
                    (resolve_name && resolve_name(address, &endpoint));
    if (!resolved || !join_alias(server, &endpoint))
        server->ledger = ledger_new();
    if (resolved)
        server_set_endpoint(server, &endpoint);
    LIST_INSERT_HEAD(&registry, server, registry);
    return server;
}

struct server *server_restore(const struct address *address, const struct endpoint *endpoint,
                              struct ledger *ledger)
{
    struct server *server = server_allocate(address);
    server->ledger = ledger;
    ledger->references++;
    if (endpoint)
        move_to(server, endpoint, server_hash_endpoint(endpoint));
    LIST_INSERT_HEAD(&registry, server, registry);
    return server_retain(server);
}

struct server *servers_next(const struct server *server)
{
    return server ? LIST_NEXT(server, registry) : LIST_FIRST(&registry);
}

struct server *server_find(const struct address *address)
{
    struct server *server;
    LIST_FOREACH (server, &registry, registry)
        if (server->address.port == address->port &&
            strcmp(server->address.host, address->host) == 0)
            break;
    return server;
}

struct server *server_find_by_text(const char *address)
{
    struct address parsed;
    return address_parse(&parsed, address) ? NULL : server_find(&parsed);
}

struct server *server_acquire(const struct address *address)
{
    struct server *server = server_find(address);
    return server_retain(server ? server : server_new(address));
}

struct server *server_retain(struct server *server)
{
    server->references++;
    return server;
}

/* Nobody would ever make up for the records of a ledger that only lingers as a former one. */
static bool is_in_use(const struct ledger *ledger)
{
    const struct server *server;
    LIST_FOREACH (server, &registry, registry)
        if (server->ledger == ledger)
            break;
    return server != NULL;
}

static bool has_alias(const struct server *server)
{
    const struct server *other;
    LIST_FOREACH (other, &registry, registry)
        if (other != server && other->ledger == server->ledger)
            break;
    return other != NULL;
}

void server_release(struct server *server)
{
    if (--server->references > 0)
        return;
    LIST_REMOVE(server, registry);
    if (!is_in_use(server->ledger))
        missed_drain(&server->ledger->missed);
    ledger_release(server->ledger);
    for (size_t i = 0; i < server->former_ledger_count; i++)
        ledger_release(server->former_ledgers[i]);
    free(server->former_ledgers);
    access_release(server->access);
    encoder_free(&server->access_origin.settings);
    pthread_mutex_destroy(&server->mutex);
    free(server->lanes);
    free(server);
}

/*
 * The ledger for a name that moves to `hash`, with a reference; or NULL if its own goes with it.
 * Two servers share one exactly while they are one machine, so that a record reaches both.
 */
static struct ledger *ledger_after_move(const struct server *server, uint64_t hash)
{
    const struct server *alias = find_at(hash);
    if (alias) {
        alias->ledger->references++;
        return alias->ledger;
    }
    return has_alias(server) ? ledger_new() : NULL;
}

/* The records stay behind, and work under way was counted as reaching the old machine. */
static void change_ledger(struct server *server, struct ledger *ledger)
{
    struct ledger *former = server->ledger;
    if (observer)
        observer->server(server, ledger, &server->endpoint);
    server->former_ledgers = xreallocarray(server->former_ledgers, server->former_ledger_count + 1,
                                           sizeof(struct ledger *));
    server->former_ledgers[server->former_ledger_count++] = former;
    server->ledger = ledger;
    if (!is_in_use(former)) {
        former->missed.is_closed = true; /* a worker may have picked it just before the move */
        missed_drain(&former->missed);
    }
}

void server_set_endpoint(struct server *server, const struct endpoint *endpoint)
{
    uint64_t hash = server_hash_endpoint(endpoint);
    if (server->endpoint_version && hash == server->endpoint_hash)
        return;
    struct ledger *ledger = ledger_after_move(server, hash);
    /* The machine that a name moves to has missed every write under that name. */
    if (server->endpoint_version)
        ledger_lose_track(ledger ? ledger : server->ledger);
    pthread_mutex_lock(&server->mutex);
    if (ledger)
        change_ledger(server, ledger);
    move_to(server, endpoint, hash);
    pthread_mutex_unlock(&server->mutex);
}

void server_set_access(struct server *server, struct access *access)
{
    struct access *former = server->access;
    pthread_mutex_lock(&server->mutex);
    server->access = access_retain(access);
    if (server->endpoint_version && !access_equals(former, access))
        server->endpoint_version++;
    pthread_mutex_unlock(&server->mutex);
    access_release(former);
}

unsigned server_get_endpoint(struct server *server, struct endpoint *endpoint)
{
    pthread_mutex_lock(&server->mutex);
    *endpoint = server->endpoint;
    unsigned version = server->endpoint_version;
    pthread_mutex_unlock(&server->mutex);
    return version;
}

unsigned server_get_way_in(struct server *server, struct endpoint *endpoint, struct access **access)
{
    pthread_mutex_lock(&server->mutex);
    *endpoint = server->endpoint;
    *access = access_retain(server->access);
    unsigned version = server->barred ? 0 : server->endpoint_version;
    pthread_mutex_unlock(&server->mutex);
    return version;
}

void server_sum_lanes(const struct server *server, struct lane *total)
{
    *total = (struct lane){0};
    for (const struct lane *lane = server->lanes; lane < server->lanes + lane_count - 1; lane++) {
        tally_add(&total->requests, tally_get(&lane->requests));
        tally_add(&total->errors, tally_get(&lane->errors));
        tally_add(&total->timeouts, tally_get(&lane->timeouts));
        tally_add(&total->refused, tally_get(&lane->refused));
        tally_add(&total->queue_depth, tally_get(&lane->queue_depth));
        tally_add(&total->bytes_read, tally_get(&lane->bytes_read));
        tally_add(&total->bytes_written, tally_get(&lane->bytes_written));
        histogram_merge(&total->latency, &lane->latency);
    }
}

/* `cause` is NULL for a server that is up. Returns whether that is news. */
static bool set_health(struct server *server, const char *cause)
{
    bool down = cause != NULL;
    pthread_mutex_lock(&server->mutex);
    if (server->barred)
        down = true;
    else
        snprintf(server->trouble.cause, sizeof server->trouble.cause, "%s", down ? cause : "");
    bool changed = atomic_exchange(&server->down, down) != down;
    if (changed)
        server->trouble.since = time(NULL);
    pthread_mutex_unlock(&server->mutex);
    return changed;
}

void server_failed(struct server *server, unsigned failures, const char *cause)
{
    server->answering_since = 0;
    if (atomic_fetch_add(&server->failures, failures) + failures >= FAILURES_UNTIL_DOWN &&
        set_health(server, cause))
        log_warning("server %s is down: %s", server->address.text, cause);
}

void server_mark_up(struct server *server)
{
    if (server->down && set_health(server, NULL)) {
        log_info("server %s is up", server->address.text);
        leases_wake();
    }
}

/* The new version ends the connections that there are, and later brings on a probe. */
static void set_barred(struct server *server, const char *cause)
{
    pthread_mutex_lock(&server->mutex);
    server->barred = cause != NULL;
    if (cause)
        snprintf(server->trouble.cause, sizeof server->trouble.cause, "%s", cause);
    if (server->endpoint_version)
        server->endpoint_version++;
    pthread_mutex_unlock(&server->mutex);
}

void server_bar(struct server *server, const char *cause)
{
    if (server->barred)
        return;
    if (server->down)
        log_warning("server %s stays down: %s", server->address.text, cause);
    set_barred(server, cause);
    server_failed(server, FAILURES_UNTIL_DOWN, cause);
}

void server_unbar(struct server *server)
{
    if (server->barred)
        set_barred(server, NULL);
}

struct trouble server_get_trouble(struct server *server)
{
    pthread_mutex_lock(&server->mutex);
    struct trouble trouble = server->trouble;
    pthread_mutex_unlock(&server->mutex);
    return trouble;
}
