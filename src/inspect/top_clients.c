#include "inspect/top_clients.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "client/client.h"

#define PATIENCE (3 * SECOND)
#define PAUSE (MILLISECOND / 4)
enum { CLIENTS_PER_SLICE = 1024, BACKLOG_MAX = 256 };

/* It has room for twice its limit, so that it is sorted only now and then. */
struct ranking {
    struct top_clients_row *rows;
    size_t count;
    size_t total;
    double cutoff; /* the rank that a new row has to beat */
};

/* One worker's share of a top clients. */
struct portion {
    struct top_clients *top_clients;
    struct ranking ranking;
    bool done; /* the ranking is then the caller's */
    STAILQ_ENTRY(portion) entry;
};

struct top_clients {
    enum top_clients_order order;
    size_t limit;
    struct top_clients_scope scope;
    uint64_t due_at;
    _Atomic bool ended;
    size_t users; /* the caller, and the workers that have yet to finish */
    size_t portion_count;
    struct portion portions[];
};

/* A worker. */
struct taker {
    struct loop *loop; /* NULL unless it has joined */
    struct task bell;
    bool rung;
    STAILQ_HEAD(, portion) portions;
    size_t backlog;
};

/* Guards the takers, and each top clients's `users` and `done`. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct taker takers[THREADS_MAX];

static _Thread_local struct event *timer;
static _Thread_local struct portion *current;

static int by_rank(const void *one, const void *other)
{
    const struct top_clients_row *a = one, *b = other;
    return (a->rank < b->rank) - (a->rank > b->rank);
}

static void trim(struct ranking *ranking, size_t limit)
{
    qsort(ranking->rows, ranking->count, sizeof *ranking->rows, by_rank);
    if (ranking->count >= limit) {
        ranking->count = limit;
        ranking->cutoff = ranking->rows[limit - 1].rank;
    }
}

static struct ranking ranking_new(size_t limit)
{
    return (struct ranking){xreallocarray(NULL, 2 * limit, sizeof(struct top_clients_row)),
                            .cutoff = -1};
}

static void add_row(struct ranking *ranking, size_t limit, const struct top_clients_row *row)
{
    if (row->rank <= ranking->cutoff)
        return;
    ranking->rows[ranking->count++] = *row;
    if (ranking->count == 2 * limit)
        trim(ranking, limit);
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
    for (size_t i = 0; i < scope->login_count; i++)
        if (scope->logins[i] == client->login)
            return true;
    return scope->login_count == 0;
}

/* Returns whether clients are left. */
static bool walk_slice(struct portion *portion)
{
    const struct top_clients *top_clients = portion->top_clients;
    for (int i = 0; i < CLIENTS_PER_SLICE; i++) {
        const struct client *client = clients_walk_next();
        if (!client)
            return false;
        if (client->stream.socket < 0 || !is_in_scope(client, &top_clients->scope))
            continue;
        struct top_clients_row row = describe(client, top_clients->order);
        portion->ranking.total++;
        add_row(&portion->ranking, top_clients->limit, &row);
    }
    return true;
}

/* With the mutex held. */
static void release(struct top_clients *top_clients)
{
    if (--top_clients->users > 0)
        return;
    for (size_t i = 0; i < top_clients->portion_count; i++)
        free(top_clients->portions[i].ranking.rows);
    free(top_clients);
}

/* With the mutex held. */
static void retire_first(struct taker *taker, bool done)
{
    struct portion *portion = STAILQ_FIRST(&taker->portions);
    STAILQ_REMOVE_HEAD(&taker->portions, entry);
    taker->backlog--;
    portion->done = done;
    release(portion->top_clients);
}

/* Moves on from the current portion, if there is one, to the next that is still wanted. */
static void take_next_portion(void)
{
    struct taker *taker = &takers[loop_index()];
    pthread_mutex_lock(&mutex);
    if (current)
        retire_first(taker, true);
    while ((current = STAILQ_FIRST(&taker->portions)) && current->top_clients->ended)
        retire_first(taker, false);
    pthread_mutex_unlock(&mutex);
    if (current) {
        current->ranking = ranking_new(current->top_clients->limit);
        clients_walk_begin();
        loop_timer_start(timer, 0);
    }
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    if (!current->top_clients->ended && walk_slice(current))
        loop_timer_start(timer, PAUSE);
    else
        take_next_portion();
}

static void on_bell(struct task *task)
{
    pthread_mutex_lock(&mutex);
    CONTAINER_OF(task, struct taker, bell)->rung = false;
    pthread_mutex_unlock(&mutex);
    if (timer && !current)
        take_next_portion();
}

void top_clients_join(void)
{
    struct taker *taker = &takers[loop_index()];
    timer = loop_timer(on_timer, NULL);
    pthread_mutex_lock(&mutex);
    *taker = (struct taker){.loop = loop_current(), .bell.run = on_bell};
    STAILQ_INIT(&taker->portions);
    pthread_mutex_unlock(&mutex);
}

void top_clients_leave(void)
{
    struct taker *taker = &takers[loop_index()];
    loop_event_free(&timer);
    current = NULL;
    pthread_mutex_lock(&mutex);
    taker->loop = NULL;
    while (taker->backlog > 0)
        retire_first(taker, false);
    pthread_mutex_unlock(&mutex);
}

/* With the mutex held. A worker that is stuck must not gather portions without end. */
static void assign(struct taker *taker, struct portion *portion)
{
    if (taker->backlog == BACKLOG_MAX)
        return;
    taker->backlog++;
    portion->top_clients->users++;
    STAILQ_INSERT_TAIL(&taker->portions, portion, entry);
    if (!taker->rung)
        loop_post(taker->loop, &taker->bell);
    taker->rung = true;
}

struct top_clients *top_clients_begin(enum top_clients_order order, size_t limit,
                                      const struct top_clients_scope *scope)
{
    struct top_clients *top_clients =
        xcalloc(1, sizeof *top_clients + THREADS_MAX * sizeof(struct portion));
    top_clients->order = order;
    top_clients->limit = limit;
    top_clients->scope = *scope;
    top_clients->due_at = clock_now() + PATIENCE;
    top_clients->users = 1;
    pthread_mutex_lock(&mutex);
    for (struct taker *taker = takers; taker < takers + THREADS_MAX; taker++) {
        if (taker->loop) {
            struct portion *portion = &top_clients->portions[top_clients->portion_count++];
            portion->top_clients = top_clients;
            assign(taker, portion);
        }
    }
    pthread_mutex_unlock(&mutex);
    return top_clients;
}

bool top_clients_is_due(struct top_clients *top_clients)
{
    pthread_mutex_lock(&mutex);
    bool done = top_clients->users == 1;
    pthread_mutex_unlock(&mutex);
    return done || clock_refresh() >= top_clients->due_at;
}

struct top_clients_result top_clients_end(struct top_clients *top_clients)
{
    const struct ranking *rankings[THREADS_MAX];
    size_t count = 0;
    pthread_mutex_lock(&mutex);
    top_clients->ended = true;
    for (size_t i = 0; i < top_clients->portion_count; i++)
        if (top_clients->portions[i].done)
            rankings[count++] = &top_clients->portions[i].ranking;
    pthread_mutex_unlock(&mutex);

    struct ranking all = ranking_new(top_clients->limit);
    for (size_t i = 0; i < count; i++) {
        all.total += rankings[i]->total;
        for (size_t j = 0; j < rankings[i]->count; j++)
            add_row(&all, top_clients->limit, &rankings[i]->rows[j]);
    }
    trim(&all, top_clients->limit);
    struct top_clients_result result = {all.rows, all.count, all.total,
                                        count == top_clients->portion_count};

    pthread_mutex_lock(&mutex);
    release(top_clients);
    pthread_mutex_unlock(&mutex);
    return result;
}

const char *top_clients_protocol_name(const struct top_clients_row *row)
{
    static const char *const names[] = {[PROTOCOL_TEXT] = "text", [PROTOCOL_BINARY] = "binary"};
    return names[row->protocol];
}
