#include "cluster/server.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

enum { FAILURES_UNTIL_DOWN = 3 };

static LIST_HEAD(, server) registry;
static unsigned lane_count = 1;
static uint32_t last_id;

void servers_set_lane_count(unsigned count)
{
    lane_count = count;
}

static struct server *server_new(const struct address *address)
{
    struct server *server = xcalloc(1, sizeof *server);
    size_t lanes_size = lane_count * sizeof(struct lane);
    server->lanes = allocated(aligned_alloc(_Alignof(struct lane), lanes_size));
    memset(server->lanes, 0, lanes_size);
    server->id = ++last_id;
    server->address = *address;
    missed_init(&server->missed);
    pthread_mutex_init(&server->mutex, NULL);
    struct endpoint endpoint;
    if (address_to_endpoint(address, &endpoint))
        server_set_endpoint(server, &endpoint);
    LIST_INSERT_HEAD(&registry, server, registry);
    return server;
}

struct server *server_acquire(const struct address *address)
{
    struct server *server;
    LIST_FOREACH (server, &registry, registry)
        if (server->address.port == address->port &&
            strcmp(server->address.host, address->host) == 0)
            break;
    return server_retain(server ? server : server_new(address));
}

struct server *server_retain(struct server *server)
{
    server->references++;
    return server;
}

void server_release(struct server *server)
{
    if (--server->references > 0)
        return;
    LIST_REMOVE(server, registry);
    missed_destroy(&server->missed);
    pthread_mutex_destroy(&server->mutex);
    free(server->lanes);
    free(server);
}

void server_set_endpoint(struct server *server, const struct endpoint *endpoint)
{
    pthread_mutex_lock(&server->mutex);
    if (endpoint->length != server->endpoint.length ||
        memcmp(&endpoint->storage, &server->endpoint.storage, endpoint->length) != 0) {
        server->endpoint = *endpoint;
        server->endpoint_hash = XXH3_64bits(&endpoint->storage, endpoint->length);
        server->endpoint_version++;
    }
    pthread_mutex_unlock(&server->mutex);
}

unsigned server_get_endpoint(struct server *server, struct endpoint *endpoint)
{
    pthread_mutex_lock(&server->mutex);
    *endpoint = server->endpoint;
    unsigned version = server->endpoint_version;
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
        tally_add(&total->queue_depth, tally_get(&lane->queue_depth));
        histogram_merge(&total->latency, &lane->latency);
    }
}

void server_failed(struct server *server, unsigned failures, const char *cause)
{
    server->answering_since = 0;
    if (atomic_fetch_add(&server->failures, failures) + failures >= FAILURES_UNTIL_DOWN &&
        !atomic_exchange(&server->down, true))
        log_warning("server %s is down: %s", server->address.text, cause);
}

void server_mark_up(struct server *server)
{
    if (atomic_exchange(&server->down, false))
        log_info("server %s is up", server->address.text);
}

static void owe_flush(struct server *server)
{
    struct flush_debt *debt = &server->debt;
    debt->serial++;
    debt->due_lost = debt->due > clock_now();
    server->owes_flush = true;
}

static void owe_flush_if_due(struct server *server)
{
    if (server->debt.due_lost && server->debt.due <= clock_now())
        owe_flush(server);
}

void server_note_flush(struct server *server, uint64_t due, bool missed)
{
    pthread_mutex_lock(&server->mutex);
    owe_flush_if_due(server);
    server->debt.due = due;
    server->debt.due_lost = missed || (due && server->owes_flush);
    owe_flush_if_due(server);
    pthread_mutex_unlock(&server->mutex);
}

void server_owe_flush(struct server *server)
{
    pthread_mutex_lock(&server->mutex);
    owe_flush(server);
    pthread_mutex_unlock(&server->mutex);
}

uint64_t server_flush_owed(struct server *server)
{
    pthread_mutex_lock(&server->mutex);
    owe_flush_if_due(server);
    uint64_t serial = server->owes_flush ? server->debt.serial : 0;
    pthread_mutex_unlock(&server->mutex);
    return serial;
}

void server_flush_paid(struct server *server, uint64_t serial)
{
    pthread_mutex_lock(&server->mutex);
    if (server->debt.serial == serial)
        server->owes_flush = false;
    pthread_mutex_unlock(&server->mutex);
}
