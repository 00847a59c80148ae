#include "server/server.h"

#include <stdatomic.h>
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

/* Declares `name`. */
#define FOR_EACH_SERVER(name) \
    for (struct server * (name) = servers_next(NULL); (name); (name) = servers_next(name))

static struct server *find_at(const struct endpoint *endpoint)
{
    FOR_EACH_SERVER (other)
        if (endpoint_equals(&other->endpoint, endpoint) && !server_has_unproven_address(other))
            return other;
    return NULL;
}

static uint64_t hash_endpoint(const struct endpoint *endpoint)
{
    return XXH3_64bits(&endpoint->storage, endpoint->length);
}

/* It comes from the endpoint, so that `stats` knows a server again that has left and returned. */
static uint64_t unused_machine(const struct endpoint *endpoint)
{
    uint64_t machine = hash_endpoint(endpoint);
    for (struct server *other = NULL; (other = servers_next(other));) {
        if (other->machine == machine) {
            machine++;
            other = NULL;
        }
    }
    return machine;
}

static void move_to(struct server *server, const struct endpoint *endpoint)
{
    const struct server *alias = find_at(endpoint);
    server->machine = alias ? alias->machine : unused_machine(endpoint);
    if (observer)
        observer->server(server, server->ledger, endpoint);
    server->endpoint = *endpoint;
    server->endpoint_version++;
}

/* `endpoint` may be NULL. Without a `ledger`, it gets a new one. */
static struct server *server_new(const struct address *address, const struct endpoint *endpoint,
                                 struct ledger *ledger)
{
    struct server *server = xcalloc(1, sizeof *server);
    size_t lanes_size = lane_count * sizeof(struct lane);
    server->lanes = allocated(aligned_alloc(_Alignof(struct lane), lanes_size));
    memset(server->lanes, 0, lanes_size);
    server->id = ++last_id;
    server->trouble.since = time(NULL);
    server->address = *address;
    server->ledger = ledger ? ledger : ledger_new();
    server->ledger->references += ledger != NULL;
    pthread_mutex_init(&server->mutex, NULL);
    server->name.is_looked_up = !address_to_endpoint(address, &(struct endpoint){0});
    if (endpoint && server->name.is_looked_up)
        server->endpoint_id = endpoint_id(endpoint);
    if (endpoint)
        move_to(server, endpoint);
    LIST_INSERT_HEAD(&registry, server, registry);
    return server_retain(server);
}

struct server *server_restore(const struct address *address, const struct endpoint *endpoint,
                              struct ledger *ledger)
{
    struct server *server = server_new(address, endpoint, ledger);
    if (server->name.is_looked_up)
        server_choose(server, endpoint);
    FOR_EACH_SERVER (other)
        if (endpoint && other->machine && other->ledger == ledger)
            server->machine = other->machine;
    return server;
}

struct server *servers_next(const struct server *server)
{
    return server ? LIST_NEXT(server, registry) : LIST_FIRST(&registry);
}

struct server *server_find(const struct address *address)
{
    FOR_EACH_SERVER (server)
        if (server->address.port == address->port &&
            strcmp(server->address.host, address->host) == 0)
            return server;
    return NULL;
}

struct server *server_find_by_text(const char *address)
{
    struct address parsed;
    return address_parse(&parsed, address) ? NULL : server_find(&parsed);
}

struct server *server_acquire(const struct address *address)
{
    struct server *server = server_find(address);
    if (server)
        return server_retain(server);
    struct endpoint endpoint;
    if (!address_to_endpoint(address, &endpoint) &&
        !(resolve_name && resolve_name(address, &endpoint)))
        return server_new(address, NULL, NULL);
    const struct server *alias = find_at(&endpoint);
    server = server_new(address, &endpoint, alias ? alias->ledger : NULL);
    if (server->name.is_looked_up)
        server_set_answer(server, &endpoint);
    return server;
}

struct server *server_retain(struct server *server)
{
    server->references++;
    return server;
}

static size_t count_users(const struct ledger *ledger)
{
    size_t count = 0;
    FOR_EACH_SERVER (server)
        count += server->ledger == ledger;
    return count;
}

void server_release(struct server *server)
{
    if (--server->references > 0)
        return;
    LIST_REMOVE(server, registry);
    if (count_users(server->ledger) == 0)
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

/* Takes over a reference to `ledger`. Nobody would make up for the records of one without users. */
static void change_ledger(struct server *server, struct ledger *ledger)
{
    struct ledger *former = server->ledger;
    if (observer)
        observer->server(server, ledger, &server->endpoint);
    server->former_ledgers = xreallocarray(server->former_ledgers, server->former_ledger_count + 1,
                                           sizeof(struct ledger *));
    server->former_ledgers[server->former_ledger_count++] = former;
    server->ledger = ledger;
    if (count_users(former) == 0) {
        former->missed.is_closed = true; /* a worker may have picked it just before the change */
        missed_drain(&former->missed);
    }
}

/* With `has_missed_writes`, its ledger says so before any other thread sees it. */
static void leave_aliases(struct server *server, bool has_missed_writes)
{
    struct ledger *ledger = count_users(server->ledger) > 1 ? ledger_new() : server->ledger;
    if (has_missed_writes)
        ledger_lose_track(ledger);
    if (ledger != server->ledger)
        change_ledger(server, ledger);
}

static void copy_record(const char *key, size_t length, struct missed_record record, void *ledger)
{
    if (!missed_add(&((struct ledger *)ledger)->missed, key, length, record))
        ledger_lose_track(ledger);
}

void server_share_ledger(struct server *server, const struct server *other)
{
    struct ledger *former = server->ledger;
    struct ledger *ledger = other->ledger;
    if (ledger == former)
        return;
    if (ledger_withholds(former) || former->old_copies)
        ledger_lose_track(ledger);
    if (former->map.has_unconfirmed_name)
        ledger->map.has_unconfirmed_name = true;
    for (size_t cursor = 0; missed_walk(&former->missed, &cursor, copy_record, ledger);)
        continue;
    ledger->references++;
    change_ledger(server, ledger);
}

void server_make_alias(struct server *server, const struct server *other)
{
    uint64_t kept = server->id < other->id ? server->machine : other->machine;
    uint64_t dropped = server->id < other->id ? other->machine : server->machine;
    FOR_EACH_SERVER (each)
        if (each->machine == dropped)
            each->machine = kept;
}

/* A write that was meant for both has reached only one. */
void server_part_from_aliases(struct server *server)
{
    uint64_t machine = unused_machine(&server->endpoint);
    FOR_EACH_SERVER (each) {
        if (!endpoint_equals(&each->endpoint, &server->endpoint))
            continue;
        if (count_users(each->ledger) > 1) {
            ledger_lose_track(each->ledger);
            leave_aliases(each, true);
        }
        each->machine = machine;
    }
}

bool server_is_alias(const struct server *server)
{
    return server->machine && server->machine != hash_endpoint(&server->endpoint);
}

/* Returns whether the endpoint has changed. */
static bool repoint(struct server *server)
{
    pthread_mutex_lock(&server->mutex);
    struct endpoint endpoint = server->name.chosen_id ? server->name.chosen : server->name.answer;
    pthread_mutex_unlock(&server->mutex);
    if (endpoint.length == 0 || endpoint_equals(&server->endpoint, &endpoint))
        return false;
    server_set_admission(server, ADMISSION_SOON);
    server->admitted_at = 0;
    uint32_t former_id = atomic_exchange(&server->endpoint_id, endpoint_id(&endpoint));
    bool has_aliases = count_users(server->ledger) > 1;
    /* A write that is under way for the name and an alias may reach neither, or only one. */
    if (has_aliases)
        ledger_lose_track(server->ledger);
    /* The new machine has missed every write. For a server in the map, the move sees to that. */
    if (former_id)
        leave_aliases(server, has_aliases || former_id == server->map.confirmed_id);
    pthread_mutex_lock(&server->mutex);
    move_to(server, &endpoint);
    pthread_mutex_unlock(&server->mutex);
    return true;
}

void server_set_answer(struct server *server, const struct endpoint *answer)
{
    pthread_mutex_lock(&server->mutex);
    server->name.answer = *answer;
    server->name.answer_id = endpoint_id(answer);
    pthread_mutex_unlock(&server->mutex);
    if (!repoint(server))
        leases_wake();
}

struct endpoint server_get_answer(struct server *server)
{
    pthread_mutex_lock(&server->mutex);
    struct endpoint answer = server->name.answer;
    pthread_mutex_unlock(&server->mutex);
    return answer;
}

bool servers_repoint(void)
{
    bool has_changed = false;
    FOR_EACH_SERVER (server)
        has_changed |= server->name.is_looked_up && repoint(server);
    return has_changed;
}

void server_choose(struct server *server, const struct endpoint *endpoint)
{
    pthread_mutex_lock(&server->mutex);
    if (endpoint)
        server->name.chosen = *endpoint;
    server->name.chosen_id = endpoint ? endpoint_id(endpoint) : 0;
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

unsigned server_get_endpoint(struct server *server, struct endpoint *endpoint,
                             struct access **access)
{
    pthread_mutex_lock(&server->mutex);
    *endpoint = server->endpoint;
    if (access)
        *access = access_retain(server->access);
    unsigned version = server->endpoint_version;
    pthread_mutex_unlock(&server->mutex);
    return version;
}

struct lane *server_janitor_lane(const struct server *server)
{
    return &server->lanes[lane_count - 1];
}

void server_sum_lanes(const struct server *server, struct lane *total)
{
    *total = (struct lane){0};
    for (const struct lane *lane = server->lanes; lane < server_janitor_lane(server); lane++) {
        tally_add(&total->requests, tally_get(&lane->requests));
        tally_add(&total->errors, tally_get(&lane->errors));
        tally_add(&total->timeouts, tally_get(&lane->timeouts));
        tally_add(&total->error_replies, tally_get(&lane->error_replies));
        tally_add(&total->refused, tally_get(&lane->refused));
        tally_add(&total->queue_depth, tally_get(&lane->queue_depth));
        tally_add(&total->bytes_read, tally_get(&lane->bytes_read));
        tally_add(&total->bytes_written, tally_get(&lane->bytes_written));
        histogram_merge(&total->latency, &lane->latency);
    }
}

bool server_has_known_boot(const struct server *server)
{
    return server->boot.connection == tally_get(&server_janitor_lane(server)->disconnects) + 1 &&
           server->boot.id == server->map.judged_boot;
}

/* `cause` is NULL for a server that is up. Returns whether that is news. */
static bool set_health(struct server *server, const char *cause)
{
    bool down = cause != NULL;
    pthread_mutex_lock(&server->mutex);
    if (server->admission == ADMISSION_BARRED)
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
        set_health(server, cause)) {
        log_warning("server %s is down: %s", server->address.text, cause);
        if (server->aliases.outage_suspends)
            atomic_compare_exchange_strong(&server->admission, &(enum admission){ADMISSION_GRANTED},
                                           ADMISSION_OVERDUE);
    }
}

void server_mark_up(struct server *server)
{
    if (server->down && server_is_admitted(server) && set_health(server, NULL)) {
        log_info("server %s is up", server->address.text);
        leases_wake();
    }
}

void server_set_admission(struct server *server, enum admission admission)
{
    if (server->admission == admission)
        return;
    bool was_admitted = server_is_admitted(server);
    if (admission == ADMISSION_GRANTED && !server->admitted_at)
        server->admitted_at = clock_now();
    server->admission = admission;
    if (observer && was_admitted != server_is_admitted(server))
        observer->server(server, server->ledger, &server->endpoint);
    if (server->answering_since)
        server_mark_up(server);
    leases_wake();
}

void server_restore_admission(struct server *server, uint64_t machine, bool was_admitted)
{
    if (machine && server->machine)
        server->machine = machine;
    if (was_admitted)
        server->admitted_at = clock_now();
}

void server_renew_admission(struct server *server)
{
    if (server->admitted_at)
        server->admitted_at = clock_now();
}

void server_set_aside(struct server *server)
{
    server_set_admission(server, ADMISSION_OVERDUE);
    leave_aliases(server, false);
}

void server_bar(struct server *server, const char *cause, bool is_used_by_other)
{
    if (server->admission == ADMISSION_BARRED)
        return;
    server_set_admission(server, ADMISSION_BARRED);
    server->admitted_at = 0;
    pthread_mutex_lock(&server->mutex);
    snprintf(server->trouble.cause, sizeof server->trouble.cause, "%s", cause);
    server->endpoint_version++; /* which ends its connections */
    pthread_mutex_unlock(&server->mutex);
    log_warning("server %s %s down: %s", server->address.text,
                set_health(server, cause) ? "is" : "stays", cause);
    leave_aliases(server, is_used_by_other);
}

struct trouble server_get_trouble(struct server *server)
{
    pthread_mutex_lock(&server->mutex);
    struct trouble trouble = server->trouble;
    pthread_mutex_unlock(&server->mutex);
    return trouble;
}
