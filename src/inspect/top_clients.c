#include "inspect/top_clients.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "client/client.h"

#define PATIENCE (3 * SECOND)
#define PAUSE (MILLISECOND / 4)
enum { CLIENTS_PER_SLICE = 1024 };

struct top_clients {
    uint64_t id;
    enum top_clients_order order;
    size_t limit;
    struct top_clients_scope scope;
    uint64_t due_at;
    uint64_t awaited;                /* the workers that have yet to finish */
    struct top_clients_result found; /* with room for twice the limit, so it is seldom sorted */
    double cutoff;                   /* the rank that a new row has to beat */
    TAILQ_ENTRY(top_clients) entry;
};

static_assert(THREADS_MAX <= 64, "a set of workers is a word, with a bit for each");

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards all that is shared */
static TAILQ_HEAD(, top_clients) queries = TAILQ_HEAD_INITIALIZER(queries);
static uint64_t last_id;
static uint64_t woken; /* the workers that will look for a query without being told */
static uint64_t ended;
static struct task wakeups[THREADS_MAX];

static _Thread_local struct event *timer;
static _Thread_local uint64_t walking; /* the id of the query that this worker's walk is for */

static int by_rank(const void *one, const void *other)
{
    const struct top_clients_row *a = one, *b = other;
    return (a->rank < b->rank) - (a->rank > b->rank);
}

static void trim(struct top_clients *query)
{
    struct top_clients_result *found = &query->found;
    qsort(found->rows, found->count, sizeof *found->rows, by_rank);
    if (found->count >= query->limit) {
        found->count = query->limit;
        query->cutoff = found->rows[query->limit - 1].rank;
    }
}

static struct top_clients_row describe(const struct client *client, enum top_clients_order order)
{
    const struct meter *meter = &client->meter;
    const struct throttle *throttle = &client->intake.throttle;
    uint64_t requests = meter->requests + throttle->sequence.length;
    struct top_clients_row row = {
        .peer = client->intake.peer,
        .socket = client->stream.socket,
        .space = throttle->sequence.space,
        .protocol = client->intake.protocol,
        .tls = client->stream.tls != NULL,
        .login = client->login,
        .age = clock_now() - meter->opened_at,
        .requests = requests,
        .bytes_in = meter->bytes_in,
        .bytes_out = meter->bytes_out,
        .buffered_bytes = throttle_held(throttle) + block_footprint(client->input) +
                          stream_footprint(&client->stream),
        .requests_per_second = meter_rate(meter, requests - meter->older.requests),
        .bytes_per_second = meter_rate(meter, meter_bytes(meter) - meter->older.bytes),
    };
    row.rank = order == TOP_CLIENTS_BY_RATE       ? row.bytes_per_second
               : order == TOP_CLIENTS_BY_BUFFERED ? (double)row.buffered_bytes
                                                  : (double)meter_bytes(meter);
    return row;
}

static bool is_in_scope(const struct client *client, const struct top_clients_scope *scope)
{
    if (scope->space && scope->space != client->intake.throttle.sequence.space)
        return false;
    if (scope->host.kind != PEER_UNKNOWN && !peer_matches(&client->intake.peer, &scope->host))
        return false;
    for (size_t i = 0; i < scope->login_count; i++)
        if (scope->logins[i] == client->login)
            return true;
    return scope->login_count == 0;
}

/* Returns whether clients are left. */
static bool walk_slice(struct top_clients *query)
{
    if (walking != query->id)
        clients_walk_begin();
    walking = query->id;
    for (int i = 0; i < CLIENTS_PER_SLICE; i++) {
        const struct client *client = clients_walk_next();
        if (!client) {
            hosts_add_closed(&query->found.hosts);
            return false;
        }
        if (client->stream.socket < 0 || !is_in_scope(client, &query->scope))
            continue;
        struct top_clients_row row = describe(client, query->order);
        query->found.total++;
        hosts_add(&query->found.hosts, (struct host){.peer = row.peer,
                                                     .open = 1,
                                                     .requests_per_second = row.requests_per_second,
                                                     .bytes_per_second = row.bytes_per_second,
                                                     .busiest = row.bytes_per_second});
        if (row.rank > query->cutoff)
            query->found.rows[query->found.count++] = row;
        if (query->found.count == 2 * query->limit)
            trim(query);
    }
    return true;
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    if (pthread_mutex_trylock(&mutex) != 0) { /* its clients do not wait for another's slice */
        loop_timer_start(timer, PAUSE);
        return;
    }
    uint64_t self = UINT64_C(1) << loop_index();
    struct top_clients *query = TAILQ_FIRST(&queries);
    while (query && !(query->awaited & self))
        query = TAILQ_NEXT(query, entry);
    if (!query) {
        woken &= ~self;
    } else if (walk_slice(query)) {
        loop_timer_start(timer, PAUSE);
    } else {
        query->awaited &= ~self;
        loop_timer_start(timer, 0);
    }
    pthread_mutex_unlock(&mutex);
}

static void on_woken(struct task *task)
{
    (void)task;
    if (timer)
        loop_timer_start(timer, 0);
}

void top_clients_join(void)
{
    timer = loop_timer(on_timer, NULL);
}

void top_clients_leave(void)
{
    loop_event_free(&timer);
    pthread_mutex_lock(&mutex);
    ended |= UINT64_C(1) << loop_index();
    pthread_mutex_unlock(&mutex);
}

struct top_clients *top_clients_begin(enum top_clients_order order, size_t limit,
                                      const struct top_clients_scope *scope)
{
    struct top_clients *query = xmalloc(sizeof *query);
    *query = (struct top_clients){.order = order,
                                  .limit = limit,
                                  .scope = *scope,
                                  .due_at = clock_now() + PATIENCE,
                                  .found.rows = xcalloc(2 * limit, sizeof *query->found.rows),
                                  .cutoff = -1};
    pthread_mutex_lock(&mutex);
    query->id = ++last_id;
    TAILQ_INSERT_TAIL(&queries, query, entry);
    for (unsigned i = 0; i < loops_worker_count(); i++) {
        query->awaited |= UINT64_C(1) << i;
        if (!(woken >> i & 1)) {
            wakeups[i].run = on_woken;
            loop_post(loop_at(i), &wakeups[i]);
        }
    }
    woken = query->awaited;
    pthread_mutex_unlock(&mutex);
    return query;
}

bool top_clients_is_due(struct top_clients *query)
{
    pthread_mutex_lock(&mutex);
    bool done = !(query->awaited & ~ended);
    pthread_mutex_unlock(&mutex);
    return done || clock_refresh() >= query->due_at;
}

struct top_clients_result top_clients_end(struct top_clients *query)
{
    pthread_mutex_lock(&mutex);
    TAILQ_REMOVE(&queries, query, entry);
    pthread_mutex_unlock(&mutex);
    trim(query);
    struct top_clients_result result = query->found;
    result.complete = !query->awaited;
    free(query);
    return result;
}

const char *top_clients_protocol_name(const struct top_clients_row *row)
{
    static const char *const names[] = {[PROTOCOL_TEXT] = "text", [PROTOCOL_BINARY] = "binary"};
    return names[row->protocol];
}
