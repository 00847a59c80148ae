#include "worker/workers.h"

#include <malloc.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/keydump.h"
#include "backend/link.h"
#include "base/alloc.h"
#include "base/freelist.h"
#include "base/log.h"
#include "client/client.h"
#include "worker/pacing.h"
#include "worker/polling.h"
#include "client/preauth.h"
#include "client/pressure.h"
#include "client/sampler.h"
#include "inspect/statistics.h"
#include "inspect/top_clients.h"
#include "job/runner.h"
#include "map/janitor.h"
#include "map/rounds.h"
#include "map/sweep.h"
#include "route/hotcache.h"
#include "server/lease.h"
#include "stats/hotkeys.h"
#include "upgrade/client_handoff.h"

/* Shares of memory_limit. */
enum { MISSED_SHARE = 4, HOT_CACHE_SHARE = 8 };
enum { ACCEPTING_WORKER = 0 };

/* A message from one thread to another. */
struct order {
    struct task task;
    void (*obey)(const struct snapshot *snapshot);
    const struct snapshot *snapshot;
};

struct guard_order {
    struct task task;
    SSL_CTX *tls;
    struct users *users;
};

/* The order to accept from other sockets, for which the main thread waits. */
static struct {
    struct task task;
    const struct entrance *entrances;
    size_t count;
    SSL_CTX *tls;
    struct users *users;
    sem_t done;
} relisting;

/* The order to take on an earlier program's connections, for which the main thread waits. */
static struct {
    struct span connections;
    int (*renumber)(int listener);
    size_t count;
    sem_t done;
} reception;

/* The threads on their way out to the next program. */
static struct {
    _Atomic unsigned prepared;
    struct encoder *connections;
    size_t (*free_memory)(void);
    sem_t packed;
} departure;

static sem_t roll_call;

/* The janitor comes after the workers. */
static unsigned worker_count;
static pthread_t threads[THREADS_MAX + 1];
static struct loop *loops[THREADS_MAX + 1];
static const struct snapshot *first_snapshot;
static struct entrance *first_entrances;
static size_t first_entrance_count;
static _Atomic unsigned workers_draining;
static _Atomic uint64_t ticked_at[THREADS_MAX + 1];

static _Thread_local struct event *ticker;
static _Thread_local bool stopping;
static _Thread_local bool departing;

static bool is_janitor(void)
{
    return loop_index() == worker_count;
}

static void on_order(struct task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, task);
    order->obey(order->snapshot);
    free(order);
}

static void send_order(unsigned thread, void (*obey)(const struct snapshot *),
                       const struct snapshot *snapshot)
{
    struct order *order = xmalloc(sizeof *order);
    *order = (struct order){.task.run = on_order, .obey = obey, .snapshot = snapshot};
    loop_post(loops[thread], &order->task);
}

static void adopt(const struct snapshot *snapshot)
{
    if (is_janitor())
        janitor_adopt(snapshot);
    else
        view_catch_up();
    clients_review_pools();
    if (loop_index() == ACCEPTING_WORKER) {
        acceptor_review_clients();
        acceptor_review_limit();
    }
}

static void drain_clients(const struct snapshot *unused)
{
    (void)unused;
    preauth_clear();
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        client_drain(client);
    workers_draining++;
}

static void stop(const struct snapshot *unused)
{
    (void)unused;
    stopping = true;
}

/* Sent on by the accepting worker, an order reaches each worker after its last client. */
static void stop_accepting_then(void (*obey)(const struct snapshot *))
{
    acceptor_stop();
    for (unsigned i = 0; i < worker_count; i++)
        send_order(i, obey, NULL);
}

static void drain_workers(const struct snapshot *unused)
{
    (void)unused;
    stop_accepting_then(drain_clients);
}

static void stop_workers(const struct snapshot *unused)
{
    (void)unused;
    stop_accepting_then(stop);
}

static void on_tick(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    static _Thread_local uint64_t trim_at;
    if (clock_refresh() >= trim_at) {
        trim_at = clock_now() + SECOND;
        freelist_trim();
    }
    ticked_at[loop_index()] = clock_now();
    if (is_janitor()) {
        if (!departing)
            janitor_tick();
    } else {
        hotkeys_tick();
        sampler_tick();
        hotcache_expire();
        pressure_rescan();
        preauth_tick();
    }
    if (loop_index() == ACCEPTING_WORKER)
        acceptor_review_limit();
}

static void begin_thread(struct loop *loop)
{
    loop_enter(loop);
    counters_attach(loop_index());
    pthread_setname_np(pthread_self(), is_janitor() ? "janitor" : "worker");
    view_adopt(first_snapshot);
    if (is_janitor())
        rounds_review();
    hotkeys_start();
    pacing_start();
    clients_start(acceptor_client_closed);
    if (!is_janitor())
        top_clients_join();
    preauth_start(worker_count, acceptor_client_closed);
    if (loop_index() == ACCEPTING_WORKER) {
        acceptor_start();
        acceptor_listen(first_entrances, first_entrance_count);
        free(first_entrances);
    }
    ticker = loop_event(-1, EV_PERSIST, on_tick, NULL);
    loop_timer_start(ticker, is_janitor() ? JANITOR_TICK : HOTKEYS_TICK);
}

/* What is still out fails at once, but unwinds in full: other threads may wait for its locks. */
static void end_thread(void)
{
    loop_event_free(&ticker);
    preauth_stop();
    if (!is_janitor())
        top_clients_leave();
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        client_close(client, "the proxy is stopping");
    links_shut_down();
    view_abandon();
    if (is_janitor()) {
        rounds_review();
        sweeps_review();
    }
    while (views_held() || !LIST_EMPTY(clients_all()))
        loop_run_pass();

    clients_stop();
    jobs_stop();
    keydumps_stop();
    hotcache_stop();
    hotkeys_stop();
    freelist_empty();
}

/* It frees nothing, since exec() follows, and the clients are waiting. */
static _Noreturn void depart_thread(void)
{
    loop_event_free(&ticker);
    client_handoff_depart(departure.connections, departure.free_memory);
    if (!is_janitor())
        top_clients_leave();
    sem_post(&departure.packed);
    for (;;)
        pause();
}

static void *run_thread(void *loop)
{
    begin_thread(loop);
    while (!stopping) {
        polling_run_pass();
        if (!is_janitor()) {
            pressure_relieve();
            pacing_rest();
        }
    }
    if (departing)
        depart_thread();
    end_thread();
    return NULL;
}

static void announce(const struct snapshot *snapshot)
{
    uint64_t memory_limit = snapshot->layout->config->memory_limit;
    missed_set_limit(memory_limit / MISSED_SHARE);
    hotcache_set_limit(memory_limit / HOT_CACHE_SHARE / worker_count);
    views_announce(snapshot);
}

bool workers_start(unsigned count, const int *listeners, size_t listener_count,
                   const struct snapshot *first)
{
    worker_count = count;
    first_snapshot = first;
    for (unsigned i = 0; i <= count; i++)
        loops[i] = loop_new(i);
    leases_set_keeper(loops[count], rounds_hurry);
    views_set_thread_count(count + 1);
    statistics_init(count);
    pressure_init(loops, count);
    acceptor_init(loops, count);
    first_entrances = xcalloc(listener_count, sizeof *first_entrances);
    first_entrance_count = listener_count;
    for (size_t i = 0; i < listener_count; i++)
        first_entrances[i].socket = listeners[i];
    announce(first);
    /* Under another allocator, the first trim sets up glibc's: two threads must not race to. */
    malloc_trim(0);
    for (unsigned i = 0; i <= count; i++) {
        int error = pthread_create(&threads[i], NULL, run_thread, loops[i]);
        if (error) {
            log_error("cannot start a thread: %s", strerror(error));
            return false;
        }
    }
    return true;
}

static void wait_for(sem_t *done)
{
    while (sem_wait(done) != 0)
        continue;
}

static void answer_roll_call(const struct snapshot *unused)
{
    (void)unused;
    sem_post(&roll_call);
}

void workers_await(void)
{
    sem_init(&roll_call, 0, 0);
    for (unsigned i = 0; i <= worker_count; i++)
        send_order(i, answer_roll_call, NULL);
    for (unsigned i = 0; i <= worker_count; i++)
        wait_for(&roll_call);
    sem_destroy(&roll_call);
}

static void on_guard_order(struct task *task)
{
    struct guard_order *order = CONTAINER_OF(task, struct guard_order, task);
    preauth_guard(order->tls, order->users);
    free(order);
}

/* Sent by the accepting worker, it follows the old ports' last clients and precedes the new ones.
 */
static void guard_workers(SSL_CTX *tls, struct users *users)
{
    preauth_guard(tls_context_retain(tls), users_retain(users));
    for (unsigned i = ACCEPTING_WORKER + 1; i < worker_count; i++) {
        struct guard_order *order = xmalloc(sizeof *order);
        *order = (struct guard_order){.task.run = on_guard_order,
                                      .tls = tls_context_retain(tls),
                                      .users = users_retain(users)};
        loop_post(loops[i], &order->task);
    }
}

static void on_relisting(struct task *task)
{
    (void)task;
    acceptor_listen(relisting.entrances, relisting.count);
    guard_workers(relisting.tls, relisting.users);
    sem_post(&relisting.done);
}

void workers_listen(const struct entrance *entrances, size_t count, SSL_CTX *tls,
                    struct users *users)
{
    relisting.task.run = on_relisting;
    relisting.entrances = entrances;
    relisting.count = count;
    relisting.tls = tls;
    relisting.users = users;
    sem_init(&relisting.done, 0, 0);
    loop_post(loops[ACCEPTING_WORKER], &relisting.task);
    wait_for(&relisting.done);
    sem_destroy(&relisting.done);
}

void workers_publish(const struct snapshot *snapshot)
{
    if (worker_count == 0) /* workers_start() gets the latest */
        return;
    announce(snapshot);
    for (unsigned i = 0; i <= worker_count; i++)
        send_order(i, adopt, snapshot);
}

uint64_t workers_oldest_generation(void)
{
    return views_oldest_generation();
}

uint64_t workers_oldest_tick(void)
{
    uint64_t oldest = UINT64_MAX;
    for (unsigned i = 0; i <= worker_count; i++) {
        uint64_t tick = ticked_at[i];
        oldest = tick < oldest ? tick : oldest;
    }
    return oldest;
}

void workers_drain(void)
{
    send_order(ACCEPTING_WORKER, drain_workers, NULL);
}

bool workers_drained(void)
{
    return workers_draining == worker_count && acceptor_client_count() == 0;
}

void workers_stop(void)
{
    send_order(ACCEPTING_WORKER, stop_workers, NULL);
    send_order(worker_count, stop, NULL);
    for (unsigned i = 0; i <= worker_count; i++)
        pthread_join(threads[i], NULL);
    leases_set_keeper(NULL, NULL);
    for (unsigned i = 0; i <= worker_count; i++)
        loop_free(loops[i]);
}

static void on_prepared(void)
{
    departure.prepared++;
}

static void prepare(const struct snapshot *unused)
{
    (void)unused;
    departing = true;
    client_handoff_prepare(is_janitor(), on_prepared);
}

void workers_prepare_departure(void)
{
    for (unsigned i = 0; i <= worker_count; i++)
        send_order(i, prepare, NULL);
}

bool workers_are_prepared(void)
{
    return departure.prepared > worker_count;
}

static void halt_workers(const struct snapshot *unused)
{
    (void)unused;
    acceptor_halt();
    for (unsigned i = 0; i <= worker_count; i++)
        send_order(i, stop, NULL);
}

void workers_depart(struct encoder *connections, size_t (*free_memory)(void))
{
    departure.connections = connections;
    departure.free_memory = free_memory;
    sem_init(&departure.packed, 0, 0);
    send_order(ACCEPTING_WORKER, halt_workers, NULL);
    for (unsigned i = 0; i <= worker_count; i++)
        wait_for(&departure.packed);
}

static void receive(const struct snapshot *unused)
{
    (void)unused;
    reception.count = client_handoff_arrive(reception.connections, reception.renumber);
    sem_post(&reception.done);
}

size_t workers_receive(struct span connections, int (*renumber)(int listener))
{
    reception.connections = connections;
    reception.renumber = renumber;
    sem_init(&reception.done, 0, 0);
    send_order(ACCEPTING_WORKER, receive, NULL);
    wait_for(&reception.done);
    workers_await();
    return reception.count;
}
