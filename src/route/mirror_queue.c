#include "route/mirror_queue.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/freelist.h"
#include "route/mirror_keys.h"
#include "route/mirror_servers.h"

enum {
    ERRANDS_MAX = 16384,
    OVERHEAD = 1536,      /* of an errand with its job */
    COPIED_MAX = 8 << 10, /* a value up to this is in a connection's output as well */
};

#define TICK (5 * MILLISECOND)
#define HURRY_INTERVAL (250 * MILLISECOND)

TAILQ_HEAD(errands, errand);

static _Thread_local struct {
    struct errands running;
    struct errands put_off;
    struct event *timer; /* NULL before the first errand */
    bool ticking;
    uint64_t hurried_at;
} queue;

const struct pool *mirror_if_unchanged(const struct view *view, const struct pool *mirror)
{
    if (view == current_view)
        return mirror;
    const struct pool *now =
        current_view ? layout_pool_in_space(current_view->layout, mirror->space) : NULL;
    return now && view_rerouted_at(current_view, now) == view_rerouted_at(view, mirror) ? now
                                                                                        : NULL;
}

static void hurry_all(const struct view *view)
{
    for (size_t i = 0; i < view->layout->pool_count; i++)
        if (view->layout->pools[i].mirror_of)
            mirror_servers_hurry(view, &view->layout->pools[i]);
    queue.hurried_at = clock_now();
}

static void keep_ticking(void)
{
    if (queue.ticking || (TAILQ_EMPTY(&queue.running) && TAILQ_EMPTY(&queue.put_off)))
        return;
    queue.ticking = true;
    loop_timer_start(queue.timer, TICK);
}

static void on_tick(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    uint64_t now = clock_refresh();
    const struct errand *oldest = TAILQ_FIRST(&queue.running);
    if (oldest && now >= MAX(oldest->queued_at, queue.hurried_at) + HURRY_INTERVAL)
        hurry_all(current_view);

    struct errands due = TAILQ_HEAD_INITIALIZER(due);
    TAILQ_CONCAT(&due, &queue.put_off, entry);
    for (struct errand *errand; (errand = TAILQ_FIRST(&due));) {
        void (*resume)(struct errand *) = errand->resume;
        errand->resume = NULL;
        TAILQ_REMOVE(&due, errand, entry);
        TAILQ_INSERT_TAIL(&queue.running, errand, entry);
        resume(errand);
    }
    queue.ticking = false;
    keep_ticking();
}

void errand_give_up(struct errand *errand)
{
    errand->carries = false;
    mirror_key_give_up(errand->key);
    mirror_servers_record(errand->view, errand->mirror, &errand->command);
}

static void review(struct errands *errands)
{
    for (struct errand *errand = TAILQ_FIRST(errands), *next; errand; errand = next) {
        next = TAILQ_NEXT(errand, entry);
        if (errand->abandoned)
            continue;
        const struct pool *mirror = mirror_if_unchanged(errand->view, errand->mirror);
        if (mirror) {
            errand->view = current_view;
            errand->mirror = mirror;
            continue;
        }
        errand->abandoned = true;
        if (errand->carries)
            errand_give_up(errand);
        if (errand->resume)
            errand_free(errand);
    }
}

void errands_review(const struct view *left)
{
    if (!queue.timer)
        return;
    if (current_view && !TAILQ_EMPTY(&queue.running))
        hurry_all(left);
    review(&queue.running);
    review(&queue.put_off);
    if (!current_view)
        loop_event_free(&queue.timer);
}

static void start_queue(void)
{
    TAILQ_INIT(&queue.running);
    TAILQ_INIT(&queue.put_off);
    queue.timer = loop_timer(on_tick, NULL);
}

static size_t footprint(size_t value_size)
{
    return OVERHEAD + value_size + MIN(value_size, COPIED_MAX);
}

static bool take_room(_Atomic size_t *used, size_t wanted, size_t most)
{
    if (atomic_fetch_add(used, wanted) + wanted <= most)
        return true;
    *used -= wanted;
    return false;
}

struct errand *errand_new(const struct pool *mirror, const struct command *command,
                          enum mirror_kind kind, size_t value_size)
{
    struct mirror_counts *counts = mirror->mirroring.counts;
    size_t part = kind == MIRROR_READ ? 2 : 1;
    if (!take_room(&counts->queued, 1, ERRANDS_MAX / part))
        return NULL;
    if (!take_room(&counts->queued_bytes, footprint(value_size),
                   mirror->mirroring.bytes_max / part)) {
        counts->queued--;
        return NULL;
    }

    struct errand *errand = freelist_take(sizeof *errand + command->key_length);
    *errand = (struct errand){.view = current_view,
                              .mirror = mirror,
                              .counts = counts,
                              .lane = &counts->lanes[loop_index()],
                              .key = mirror_key_of(mirror, command),
                              .bytes = footprint(value_size),
                              .queued_at = clock_now(),
                              .item_size = value_size};
    memcpy(errand->text, command->key, command->key_length);
    errand->command = command_make(VERB_MD, errand->text, command->key_length, "");
    if (!queue.timer)
        start_queue();
    TAILQ_INSERT_TAIL(&queue.running, errand, entry);
    keep_ticking();
    return errand;
}

bool errand_resize(struct errand *errand, size_t value_size)
{
    size_t bytes = footprint(value_size);
    if (bytes <= errand->bytes)
        errand->counts->queued_bytes -= errand->bytes - bytes;
    else if (!take_room(&errand->counts->queued_bytes, bytes - errand->bytes,
                        errand->mirror->mirroring.bytes_max))
        return false;
    errand->bytes = bytes;
    return true;
}

void errand_put_off(struct errand *errand, void (*resume)(struct errand *errand))
{
    errand->resume = resume;
    TAILQ_REMOVE(&queue.running, errand, entry);
    TAILQ_INSERT_TAIL(&queue.put_off, errand, entry);
}

void errand_free(struct errand *errand)
{
    struct mirror_counts *counts = errand->counts;
    struct errands *errands = errand->resume ? &queue.put_off : &queue.running;
    counts->queued--;
    counts->queued_bytes -= errand->bytes;
    TAILQ_REMOVE(errands, errand, entry);
    block_release(&errand->value);
    freelist_give(errand, sizeof *errand + errand->command.key_length);
}
