#include "client/acceptor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "client/client.h"
#include "client/preauth.h"
#include "net/socket.h"

/* The spare descriptors are for the admin port, DNS and files. */
enum { ACCEPTS_PER_PASS = 32, SPARE_DESCRIPTORS = 64, DESCRIPTORS_PER_THREAD = 4 };
#define REST (100 * MILLISECOND)

struct cohort {
    uint32_t id;
    uint32_t space;
};

struct listener {
    struct client_port port;
    uint32_t id;          /* of the clients that it admits now */
    struct cohort former; /* admitted to another space, which has the same keys so far; or zeros */
    struct event *event;
};

static struct {
    struct listener *listeners;
    size_t count;
    struct event *rest;
    _Atomic size_t max_clients;
    uint32_t last_id;
} acceptor;

size_t acceptor_client_count(void)
{
    size_t count = 0;
    for (unsigned i = 0; i < loops_worker_count(); i++)
        count += connection_counts[i];
    return count;
}

size_t acceptor_max_clients(void)
{
    return acceptor.max_clients;
}

size_t acceptor_reserve(unsigned worker_count, size_t server_count)
{
    size_t threads = worker_count + 1;
    return threads * (server_count + DESCRIPTORS_PER_THREAD) + SPARE_DESCRIPTORS;
}

/* Clients must leave descriptors for the connections that serve them. */
static void review_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    size_t needed = acceptor_reserve(loops_worker_count(), current_view->snapshot->server_count);
    size_t reserved = MIN(needed, limit.rlim_cur / 2);
    size_t configured = current_view->layout->config->max_clients;
    acceptor.max_clients = MIN(configured ? configured : SIZE_MAX, limit.rlim_cur - reserved);
}

static void on_arrival(void *data)
{
    const struct newcomer *newcomer = data;
    count_in(counters_for_space(newcomer->space), COUNTER_CONNECTIONS, 1);
    tally_add(&thread_counters->gauges[GAUGE_CLIENTS], 1);
    preauth_enter(*newcomer);
}

static void turn_away(int socket, bool tls)
{
    count_one(COUNTER_DROPPED_MAX_CLIENTS);
    struct peer peer = peer_of(socket);
    log_limited("turning clients away: %zu are connected, the most that max_clients and the "
                "descriptor limit allow; the latest is %s",
                acceptor.max_clients, peer_name(&peer).text);
    struct outbuf out = {0};
    if (!tls) /* a handshake costs too much to say this */
        outbuf_append_text(&out, "ERROR Too many open connections\r\n");
    socket_flush(socket, &out);
    outbuf_clear(&out);
    /* Closing over an unread request would reset the connection, and lose the explanation. */
    socket_read(socket, loop_scratch(), LOOP_SCRATCH_SIZE);
    close(socket);
}

unsigned acceptor_assign(void)
{
    unsigned emptiest = 0;
    for (unsigned i = 1; i < loops_worker_count(); i++)
        if (connection_counts[i] < connection_counts[emptiest])
            emptiest = i;
    connection_counts[emptiest]++;
    return emptiest;
}

static void admit(int socket, const struct listener *listener)
{
    struct newcomer newcomer = {.stream.socket = socket,
                                .space = listener->port.space,
                                .cohort = listener->id,
                                .needs_header = listener->port.proxy_protocol,
                                .needs_handshake = listener->port.tls};
    unsigned worker = acceptor_assign();
    if (worker == FIRST_WORKER)
        on_arrival(&newcomer);
    else
        loop_send(worker, on_arrival, &newcomer, sizeof newcomer);
}

static void watch_listeners(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    for (size_t i = 0; i < acceptor.count; i++)
        event_add(acceptor.listeners[i].event, NULL);
}

void acceptor_halt(void)
{
    for (size_t i = 0; i < acceptor.count; i++)
        event_del(acceptor.listeners[i].event);
    loop_event_free(&acceptor.rest);
}

/* The listener stays readable while accepting fails, so watching it would spin. */
static void rest(void)
{
    count_one(COUNTER_ACCEPT_PAUSES);
    log_limited("cannot accept clients for now: %s", strerror(errno));
    acceptor_halt();
    acceptor.rest = loop_timer(watch_listeners, NULL);
    loop_timer_start(acceptor.rest, REST);
}

/* Returns whether more may be waiting. */
static bool accept_some(const struct listener *listener)
{
    for (int i = 0; i < ACCEPTS_PER_PASS; i++) {
        int socket = socket_accept(listener->port.socket);
        if (socket == SOCKET_FAILED)
            rest();
        if (socket < 0)
            return false;
        if (acceptor_client_count() < acceptor.max_clients)
            admit(socket, listener);
        else
            turn_away(socket, listener->port.tls);
    }
    return true;
}

static void on_connecting(int socket, short what, void *listener)
{
    (void)socket, (void)what;
    accept_some(listener);
}

static bool is_among(int socket, const struct client_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ports[i].socket == socket)
            return true;
    return false;
}

static void on_eviction(void *data)
{
    uint32_t cohort = *(const uint32_t *)data;
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        if (client->cohort == cohort && !client->closing)
            client_drain(client);
    preauth_close(cohort);
}

static void evict(uint32_t cohort)
{
    for (unsigned i = 0; i < loops_worker_count(); i++)
        loop_send(i, on_eviction, &cohort, sizeof cohort);
}

/* A pool that takes every key has the same items through any port. */
static uint32_t keys_of(uint32_t space)
{
    const struct layout *layout = current_view->layout;
    bool takes_all = layout->default_pool && layout->prefix_count == 0;
    return takes_all && space == layout->default_pool->space ? 0 : space;
}

void acceptor_review(void)
{
    review_limit();
    for (size_t i = 0; i < acceptor.count; i++) {
        struct listener *listener = &acceptor.listeners[i];
        if (listener->former.id &&
            keys_of(listener->former.space) != keys_of(listener->port.space)) {
            evict(listener->former.id);
            listener->former = (struct cohort){0};
        }
    }
}

/* Gives `next` its id, and the clients of `old`, or drains those. */
static void pass_on_clients(const struct listener *old, struct listener *next)
{
    bool gains_tls = next->port.tls && !old->port.tls;
    const struct cohort cohorts[] = {{old->id, old->port.space}, old->former};
    for (size_t i = 0; i < ARRAY_LENGTH(cohorts) && cohorts[i].id; i++) {
        if (!gains_tls && cohorts[i].space == next->port.space)
            next->id = cohorts[i].id;
        else if (!gains_tls && !next->former.id)
            next->former = cohorts[i];
        else
            evict(cohorts[i].id);
    }
}

void acceptor_listen(const struct client_port *ports, size_t count)
{
    struct listener *old = acceptor.listeners;
    for (size_t i = 0; i < acceptor.count; i++) {
        if (is_among(old[i].port.socket, ports, count))
            continue;
        for (int rounds = SOMAXCONN / ACCEPTS_PER_PASS; rounds > 0 && accept_some(&old[i]);)
            rounds--;
    }
    for (size_t i = 0; i < acceptor.count; i++) {
        event_free(old[i].event);
        if (!is_among(old[i].port.socket, ports, count))
            close(old[i].port.socket);
    }
    size_t old_count = acceptor.count;
    acceptor.listeners = count ? xcalloc(count, sizeof *acceptor.listeners) : NULL;
    acceptor.count = count;
    for (size_t i = 0; i < count; i++) {
        struct listener *listener = &acceptor.listeners[i];
        listener->port = ports[i];
        listener->id = ++acceptor.last_id;
        for (size_t j = 0; j < old_count; j++)
            if (old[j].port.socket == ports[i].socket)
                pass_on_clients(&old[j], listener);
        listener->event =
            loop_event(ports[i].socket, EV_READ | EV_PERSIST, on_connecting, listener);
    }
    free(old);
    acceptor_review();
    watch_listeners(-1, 0, NULL);
}

void acceptor_stop(void)
{
    acceptor_listen(NULL, 0);
    loop_event_free(&acceptor.rest);
}

int acceptor_socket_of(uint32_t cohort)
{
    for (size_t i = 0; cohort && i < acceptor.count; i++) {
        const struct listener *listener = &acceptor.listeners[i];
        if (listener->id == cohort || listener->former.id == cohort)
            return listener->port.socket;
    }
    return -1;
}

static uint32_t find_cohort(struct listener *listener, uint32_t space)
{
    if (space == listener->port.space)
        return listener->id;
    if (!listener->former.id && keys_of(space) == keys_of(listener->port.space))
        listener->former = (struct cohort){++acceptor.last_id, space};
    return listener->former.space == space ? listener->former.id : 0;
}

bool acceptor_readmit(struct client_port earlier, uint32_t *cohort)
{
    *cohort = 0;
    for (size_t i = 0; i < acceptor.count; i++) {
        struct listener *listener = &acceptor.listeners[i];
        if (listener->port.socket != earlier.socket)
            continue;
        *cohort = find_cohort(listener, earlier.space);
        return *cohort && (earlier.tls || !listener->port.tls);
    }
    return true;
}
