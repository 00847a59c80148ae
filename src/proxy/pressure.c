#include "proxy/pressure.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/freelist.h"
#include "base/log.h"

/* Dropping a client that holds less would free nothing worth its connection. */
enum { WORTH_DROPPING_KIB = PRESSURE_SMALL_BYTES >> 10 };

/* Of memory_limit, which dropped clients may hold on top of it. */
enum { DYING_SHARE = 4 };

/*
 * `heaviest` may be too high until that worker looks again, but never too low: the error then costs
 * it a wake-up, and no other worker a client.
 */
struct load {
    _Alignas(uint64_t) uint32_t in_use_kib;
    uint32_t heaviest_kib;
};

static struct scale {
    _Alignas(64) _Atomic struct load load;
    struct loop *loop;
    struct task wake;
    _Atomic bool waking;
} scales[THREADS_MAX];
static unsigned scale_count;

static _Thread_local size_t heaviest_bytes;
static _Thread_local size_t dying_bytes; /* of dropped clients whose requests are still out */
static _Thread_local bool dying_bytes_outdated;

static void on_woken(struct task *task)
{
    CONTAINER_OF(task, struct scale, wake)->waking = false;
}

void pressure_init(struct loop *const *loops, unsigned count)
{
    scale_count = count;
    for (unsigned i = 0; i < count; i++) {
        scales[i].loop = loops[i];
        scales[i].wake.run = on_woken;
    }
}

void pressure_note(const struct client *client)
{
    heaviest_bytes = MAX(heaviest_bytes, client_bytes(client));
}

void pressure_note_freed(void)
{
    dying_bytes_outdated = dying_bytes > 0;
}

/* Returns the heaviest, if any is worth dropping. */
static struct client *weigh_clients(void)
{
    struct client *client;
    struct client *heaviest = NULL;
    heaviest_bytes = dying_bytes = 0;
    dying_bytes_outdated = false;
    if (freelist_in_use() >> 10 < WORTH_DROPPING_KIB)
        return NULL;
    LIST_FOREACH (client, clients_all(), entry) {
        if (client->socket < 0) {
            dying_bytes += client_bytes(client);
        } else if (client_bytes(client) > heaviest_bytes) {
            heaviest_bytes = client_bytes(client);
            heaviest = client;
        }
    }
    return heaviest_bytes >> 10 >= WORTH_DROPPING_KIB ? heaviest : NULL;
}

bool pressure_is_choking(void)
{
    return dying_bytes > 0 &&
           dying_bytes * DYING_SHARE * scale_count > current_view->layout->config->memory_limit;
}

void pressure_rescan(void)
{
    weigh_clients();
}

static struct load publish(struct scale *own)
{
    size_t in_use = freelist_in_use();
    gauge_set(GAUGE_BUFFERED_BYTES, in_use);
    struct load load = {(uint32_t)((in_use - MIN(in_use, dying_bytes)) >> 10),
                        (uint32_t)(heaviest_bytes >> 10)};
    atomic_store_explicit(&own->load, load, memory_order_relaxed);
    return load;
}

/* If the process is over its limit, the scale with the client to drop; or else NULL. */
static struct scale *overloaded(uint64_t limit_kib)
{
    uint64_t total_kib = missed_bytes() >> 10;
    uint32_t worst_kib = WORTH_DROPPING_KIB - 1;
    struct scale *worst = NULL;
    for (struct scale *scale = scales; scale < scales + scale_count; scale++) {
        struct load load = atomic_load_explicit(&scale->load, memory_order_relaxed);
        total_kib += load.in_use_kib;
        if (load.heaviest_kib > worst_kib) {
            worst_kib = load.heaviest_kib;
            worst = scale;
        }
    }
    return total_kib > limit_kib ? worst : NULL;
}

void pressure_relieve(void)
{
    struct scale *own = &scales[loop_index()];
    uint64_t limit_kib = current_view->layout->config->memory_limit >> 10;
    if (dying_bytes_outdated)
        weigh_clients();
    struct load load = publish(own);
    /* Reading the other workers' figures is dear, so one that holds little leaves it to them. */
    bool holds_much = load.heaviest_kib >= WORTH_DROPPING_KIB ||
                      (missed_bytes() >> 10) + (uint64_t)load.in_use_kib * scale_count > limit_kib;
    if (!holds_much || !overloaded(limit_kib))
        return;
    struct client *heaviest = weigh_clients();
    publish(own);
    struct scale *worst = overloaded(limit_kib);
    if (heaviest && worst == own) {
        count_one(COUNTER_DROPPED_MEMORY_LIMIT);
        log_limited("at memory_limit: closing the client that holds the most, %zu bytes",
                    heaviest_bytes);
        client_drop(heaviest);
    } else if (worst && !atomic_exchange(&worst->waking, true)) {
        loop_post(worst->loop, &worst->wake);
    }
}
