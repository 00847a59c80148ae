#include "proxy/pressure.h"

#include "base/alloc.h"
#include "base/freelist.h"
#include "base/log.h"

/* Dropping a client that holds less would free nothing worth its connection. */
enum { WORTH_DROPPING = 32 << 10 };

static struct scale {
    _Alignas(64) tally in_use;
    tally heaviest;
    struct loop *loop;
    struct task wake;
    _Atomic bool waking;
} scales[THREADS_MAX];
static unsigned scale_count;

static _Thread_local struct client *heaviest;
static _Thread_local size_t dying_bytes; /* of dropped clients whose requests are still out */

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

void pressure_note(struct client *client)
{
    if (!heaviest || client_bytes(client) > client_bytes(heaviest))
        heaviest = client;
}

void pressure_forget(const struct client *client)
{
    if (heaviest == client)
        heaviest = NULL;
}

void pressure_rescan(void)
{
    struct client *client;
    heaviest = NULL;
    dying_bytes = 0;
    if (freelist_in_use() < WORTH_DROPPING)
        return;
    LIST_FOREACH (client, clients_all(), entry) {
        if (client->socket >= 0)
            pressure_note(client);
        else
            dying_bytes += client_bytes(client);
    }
}

static void publish(struct scale *own)
{
    size_t in_use = freelist_in_use();
    gauge_set(GAUGE_BUFFERED_BYTES, in_use);
    tally_set(&own->in_use, in_use > dying_bytes ? in_use - dying_bytes : 0);
    tally_set(&own->heaviest, heaviest ? client_bytes(heaviest) : 0);
}

/* The scale with the heaviest client if the process is over its limit, or else NULL. */
static struct scale *overloaded(struct scale *own, uint64_t limit)
{
    uint64_t total = missed_bytes();
    struct scale *worst = own;
    for (struct scale *scale = scales; scale < scales + scale_count; scale++) {
        total += tally_get(&scale->in_use);
        if (tally_get(&scale->heaviest) > tally_get(&worst->heaviest))
            worst = scale;
    }
    return total > limit ? worst : NULL;
}

void pressure_relieve(void)
{
    struct scale *own = &scales[loop_index()];
    uint64_t limit = current_view->layout->config->memory_limit;
    publish(own);
    /* Reading the other workers' figures is dear, so one that holds little leaves it to them. */
    bool holds_much = tally_get(&own->heaviest) >= WORTH_DROPPING ||
                      missed_bytes() + tally_get(&own->in_use) * scale_count > limit;
    if (!holds_much || !overloaded(own, limit))
        return;
    pressure_rescan();
    publish(own);
    struct scale *worst = overloaded(own, limit);
    if (!worst || tally_get(&worst->heaviest) < WORTH_DROPPING)
        return;
    if (worst == own) {
        count_one(COUNTER_DROPPED_MEMORY_LIMIT);
        log_limited("at memory_limit: closing the client that holds the most, %zu bytes",
                    client_bytes(heaviest));
        client_drop(heaviest);
    } else if (!atomic_exchange(&worst->waking, true)) {
        loop_post(worst->loop, &worst->wake);
    }
}
