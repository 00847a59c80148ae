#include "worker/workers.h"

#include <malloc.h>
#include <semaphore.h>
#include <sys/param.h>

#include "backend/keydump.h"
#include "backend/link.h"
#include "base/freelist.h"
#include "base/log.h"
#include "client/buckets.h"
#include "client/client.h"
#include "client/preauth.h"
#include "client/pressure.h"
#include "client/sampler.h"
#include "inspect/statistics.h"
#include "inspect/top_clients.h"
#include "job/runner.h"
#include "map/janitor.h"
#include "map/rounds.h"
#include "map/sweep.h"
#include "placement/rule_counts.h"
#include "route/hotcache.h"
#include "server/lease.h"
#include "stats/hotkeys.h"
#include "trace/slowlog.h"
#include "worker/pacing.h"
#include "worker/polling.h"

/* Shares of memory_limit. */
enum { MISSED_SHARE = 4, HOT_CACHE_SHARE = 8 };
/* The arguments of workers_listen(). */
struct listening {
    const struct client_port *ports;
    size_t count;
    SSL_CTX *tls;
    struct users *users;
};

static pthread_t threads[THREADS_MAX + 1];
static const struct snapshot *first_snapshot;
static void (*last_step)(void); /* of each thread, after its loop */
static _Atomic unsigned workers_draining;
static _Atomic uint64_t ticked_at[THREADS_MAX + 1];

static _Thread_local struct event *ticker;
static _Thread_local bool stopping;

static unsigned janitor(void)
{
    return loops_worker_count();
}

bool worker_is_janitor(void)
{
    return loop_index() == janitor();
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
    if (worker_is_janitor()) {
        janitor_tick();
        return;
    }
    hotkeys_tick();
    sampler_tick();
    hotcache_expire();
    pressure_rescan();
    preauth_tick();
    if (loop_index() == FIRST_WORKER)
        acceptor_review();
}

void worker_stop_ticking(void)
{
    loop_event_free(&ticker);
}

static void begin_thread(struct loop *loop)
{
    loop_enter(loop);
    counters_attach(loop_index());
    pthread_setname_np(pthread_self(), worker_is_janitor() ? "janitor" : "worker");
    view_adopt(first_snapshot);
    if (worker_is_janitor())
        rounds_review();
    else
        top_clients_join();
    hotkeys_start();
    pacing_start();
    clients_start();
    preauth_start();
    ticker = loop_event(-1, EV_PERSIST, on_tick, NULL);
    loop_timer_start(ticker, worker_is_janitor() ? JANITOR_TICK : HOTKEYS_TICK);
}

void worker_release_views(void)
{
    view_abandon();
    if (worker_is_janitor()) {
        rounds_review();
        sweeps_review();
    }
    while (views_held())
        loop_run_pass();
}

/* What is still out fails at once, but unwinds in full: other threads may wait for its locks. */
static void end_thread(void)
{
    preauth_stop();
    if (!worker_is_janitor())
        top_clients_leave();
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        client_close(client, "the proxy is stopping");
    links_shut_down();
    worker_release_views();
    while (!LIST_EMPTY(clients_all()))
        loop_run_pass();
    clients_stop();
    jobs_stop();
    keydumps_stop();
    hotcache_stop();
    hotkeys_stop();
    freelist_empty();
}

static void *run_thread(void *loop)
{
    begin_thread(loop);
    bool has_clients = !worker_is_janitor();
    while (!stopping) {
        polling_run_pass();
        if (has_clients) {
            pressure_relieve();
            pacing_rest();
        }
    }
    worker_stop_ticking();
    last_step();
    return NULL;
}

static void announce(const struct snapshot *snapshot)
{
    uint64_t memory_limit = snapshot->layout->config->memory_limit;
    missed_set_limit(memory_limit / MISSED_SHARE);
    hotcache_set_limit(memory_limit / HOT_CACHE_SHARE / loops_worker_count());
    struct rules *rules = snapshot->layout->config->rules;
    if (rules)
        rule_counts_bind(rules);
    if (rules && rules->has_limits)
        buckets_start();
    views_announce(snapshot);
}

bool workers_start(unsigned count, const struct snapshot *first)
{
    first_snapshot = first;
    loops_open(count);
    leases_set_janitor(loop_at(janitor()), rounds_hurry);
    views_set_thread_count(count + 1);
    statistics_init();
    slowlog_start();
    announce(first);
    /* Under another allocator, the first trim sets up glibc's: two threads must not race to. */
    malloc_trim(0);
    for (unsigned i = 0; i <= count; i++) {
        int error = pthread_create(&threads[i], NULL, run_thread, loop_at(i));
        if (error) {
            log_error("cannot start a thread: %s", strerror(error));
            return false;
        }
    }
    return true;
}

static void post_semaphore(void *data)
{
    sem_post(*(sem_t **)data);
}

void workers_await(unsigned thread)
{
    static sem_t done;
    sem_init(&done, 0, 0);
    loop_send(thread, post_semaphore, &(sem_t *){&done}, sizeof(sem_t *));
    while (sem_wait(&done) != 0)
        continue;
    sem_destroy(&done);
}

void workers_await_all(void)
{
    for (unsigned i = 0; i <= janitor(); i++)
        workers_await(i);
}

static void guard(void *data)
{
    const struct listening *listening = data;
    preauth_guard(listening->tls, listening->users);
}

/*
 * Sent on by the first worker, the guards follow the old ports' clients and precede the new ones.
 */
static void listen_and_guard(void *data)
{
    const struct listening *listening = data;
    acceptor_listen(listening->ports, listening->count);
    for (unsigned i = 0; i < loops_worker_count(); i++) {
        tls_context_retain(listening->tls);
        users_retain(listening->users);
        if (i == FIRST_WORKER)
            guard(data);
        else
            loop_send(i, guard, listening, sizeof *listening);
    }
}

void workers_listen(const struct client_port *ports, size_t count, SSL_CTX *tls,
                    struct users *users)
{
    struct listening listening = {ports, count, tls, users};
    loop_send(FIRST_WORKER, listen_and_guard, &listening, sizeof listening);
}

static void adopt(void *snapshot)
{
    if (worker_is_janitor())
        janitor_adopt(*(const struct snapshot **)snapshot);
    else
        view_catch_up();
    clients_review_pools();
    if (loop_index() == FIRST_WORKER)
        acceptor_review();
}

void workers_publish(const struct snapshot *snapshot)
{
    if (!first_snapshot) /* workers_start() gets the latest */
        return;
    announce(snapshot);
    for (unsigned i = 0; i <= janitor(); i++)
        loop_send(i, adopt, &snapshot, sizeof(const struct snapshot *));
}

uint64_t workers_oldest_tick(void)
{
    uint64_t oldest = UINT64_MAX;
    for (unsigned i = 0; i <= janitor(); i++)
        oldest = MIN(oldest, ticked_at[i]);
    return oldest;
}

static void drain_clients(void)
{
    preauth_close(EVERY_COHORT);
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        client_drain(client);
    workers_draining++;
}

/* Sent on by the first worker, a call reaches each worker after its last client. */
static void drain_all(void)
{
    acceptor_stop();
    for (unsigned i = 0; i < loops_worker_count(); i++)
        loop_call(i, drain_clients);
}

void workers_drain(void)
{
    loop_call(FIRST_WORKER, drain_all);
}

bool workers_drained(void)
{
    return workers_draining == loops_worker_count() && acceptor_client_count() == 0;
}

static void halt(void)
{
    stopping = true;
}

static void halt_all(void)
{
    acceptor_halt();
    for (unsigned i = 0; i <= janitor(); i++)
        loop_call(i, halt);
}

void workers_halt(void (*last)(void))
{
    last_step = last;
    loop_call(FIRST_WORKER, halt_all);
}

void workers_stop(void)
{
    loop_call(FIRST_WORKER, acceptor_stop);
    workers_halt(end_thread);
    for (unsigned i = 0; i <= janitor(); i++)
        pthread_join(threads[i], NULL);
    leases_set_janitor(NULL, NULL);
    slowlog_stop();
    loops_close();
}
