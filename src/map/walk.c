#include "map/walk.h"

#include <stdio.h>
#include <sys/param.h>

#include "backend/link.h"
#include "backend/timing.h"
#include "base/clock.h"
#include "base/loop.h"
#include "job/pause.h"

enum {
    QUEUE_SHARE = 16, /* of memory_limit */
    WAVE_KEYS = 256,  /* relocated at once */
    SMALL_WAVE_KEYS = 16,
    ROUND_TRIPS_PER_WAVE = 8,
    WAVE_BYTES = 4 << 20,
    SLOWEST_PACE = 20000, /* keys relocated in a second */
    PASSES_PLANNED = 4,   /* the pace leaves time for this many */
};
#define RETRY_DELAY (250 * MILLISECOND)
#define LONG_RETRY_DELAY (2 * SECOND)
#define LISTING_PATIENCE (10 * SECOND)

static TAILQ_HEAD(, walk) walks = TAILQ_HEAD_INITIALIZER(walks); /* that are not done */

/* One listing and the work on it. With one at a time, no server waits to be read. */
static struct {
    struct walk *walk; /* NULL between turns */
    struct keydump *dump;
    struct key_queue queue;
    uint64_t paced_at;
    double allowance; /* of keys */
    bool is_pausing;  /* until it has some */
    unsigned jobs;
} turn;

static bool is_halted;

static void end_turn(uint64_t pause)
{
    keydump_cancel(&turn.dump);
    key_queue_destroy(&turn.queue);
    turn.walk->resume_at = clock_now() + pause;
    TAILQ_REMOVE(&walks, turn.walk, entry);
    TAILQ_INSERT_TAIL(&walks, turn.walk, entry);
    turn.walk = NULL;
    walks_tick();
}

static void on_relocated(void *context, struct job_result *result)
{
    (void)context;
    count_by(COUNTER_SWEEP_LOST, result->item_lost);
    if (turn.walk) {
        turn.walk->is_hindered |= !result->complete;
        turn.walk->has_refused_items |= result->is_refused;
        turn.walk->keys_lost += result->item_lost;
    }
    if (--turn.jobs == 0)
        walks_tick();
}

static void on_listed(void *context, const struct dumped_key *key)
{
    struct walk *walk = context;
    enum relocation_need need = walk->need(walk, key);
    count_one(COUNTER_SWEEP_SCANNED);
    walk->keys_scanned++;
    walk->found_misplaced |= need == RELOCATION_REMOVE;
    if (need != RELOCATION_NONE)
        key_queue_add(&turn.queue, key);
}

static void on_listing_ended(void *context, enum keydump_result result, const char *cause)
{
    struct walk *walk = context;
    turn.dump = NULL;
    bool stays_busy = keydump_stays_busy(&walk->busy_since, result);
    if (result == KEYDUMP_REFUSED)
        snprintf(walk->refusal, sizeof walk->refusal, "%s", cause);
    else if (stays_busy)
        snprintf(walk->refusal, sizeof walk->refusal, "%s: " KEYDUMP_BUSY_REMEDY, cause);
    else
        walk->refusal[0] = '\0';
    if (result == KEYDUMP_COMPLETE)
        walks_tick();
    else
        end_turn(result == KEYDUMP_REFUSED ? LONG_RETRY_DELAY : RETRY_DELAY);
}

/* Older releases cannot list their keys by hash, or hand an item over. */
static bool can_take_turn(const struct walk *walk)
{
    return clock_now() >= walk->resume_at && server_is_up(walk->server) &&
           !ledger_withholds(walk->server->ledger) && link_dialect(walk->server) == DIALECT_META;
}

static void begin_turn(void)
{
    TAILQ_FOREACH (turn.walk, &walks, entry)
        if (can_take_turn(turn.walk))
            break;
    if (!turn.walk)
        return;
    key_queue_init(&turn.queue, turn.walk->slice,
                   current_view->layout->config->memory_limit / QUEUE_SHARE);
    turn.dump =
        keydump_start(turn.walk->server, &(struct keydump_order){.patience = LISTING_PATIENCE,
                                                                 .on_key = on_listed,
                                                                 .on_end = on_listing_ended,
                                                                 .context = turn.walk});
}

/* In keys a microsecond. Each slice of each server gets an equal part of the time. */
static double pace_of(const struct walk *walk)
{
    double slices = (double)SLICE_WHOLE / (double)turn.queue.slice.width;
    double keys = (double)turn.queue.count * slices * walk->server_count;
    double time = (double)walk->pool->config->handover / PASSES_PLANNED;
    return MAX(time > 0 ? keys / time : 0, (double)SLOWEST_PACE / SECOND);
}

/* Clients wait behind a wave, so it is no larger than the pace needs while the servers are idle. */
static unsigned size_wave(double pace)
{
    turn.allowance += pace * (double)(clock_now() - turn.paced_at);
    turn.allowance = MIN(turn.allowance, (double)WAVE_KEYS);
    turn.paced_at = clock_now();
    double needed = pace * ROUND_TRIPS_PER_WAVE * (double)timing_usual_round_trip();
    return (unsigned)MIN(turn.allowance, MAX(needed, (double)SMALL_WAVE_KEYS));
}

static void on_paused(struct task *task)
{
    (void)task;
    turn.is_pausing = false;
    walks_tick();
}

static void pause_briefly(void)
{
    static struct task task = {.run = on_paused};
    turn.is_pausing = true;
    pause_task(&task);
}

static void begin_wave(struct walk *walk)
{
    const struct key_queue *queue = &turn.queue;
    double of_slice = (double)queue->taken / (double)queue->filled;
    walk->share =
        MAX(walk->share, ((double)queue->slice.start + of_slice * (double)queue->slice.width) /
                             (double)SLICE_WHOLE);
    unsigned size = size_wave(pace_of(walk));
    struct dumped_key key;
    for (size_t bytes = 0;
         turn.jobs < size && bytes < WAVE_BYTES && key_queue_take(&turn.queue, &key);
         bytes += key.item_size) {
        turn.allowance--;
        turn.jobs++;
        relocate(walk->pool, &key, on_relocated);
    }
    if (turn.allowance < 1)
        pause_briefly();
}

static void finish_slice(struct walk *walk)
{
    walk->slice = turn.queue.slice;
    walk->slice.start += walk->slice.width;
    if (walk->slice.start < SLICE_WHOLE) {
        end_turn(0);
    } else if (walk->found_misplaced || walk->is_hindered) {
        end_turn(walk->is_hindered ? LONG_RETRY_DELAY : RETRY_DELAY);
        walk->has_filled_replicas |= !walk->is_hindered;
        walk->was_hindered = walk->is_hindered;
        walk->slice = (struct slice){0, SLICE_WHOLE};
        walk->found_misplaced = walk->is_hindered = false;
    } else {
        walk_stop(walk);
        walk->is_done = true;
        walk->share = 1;
    }
}

static void advance(struct task *task)
{
    (void)task;
    if (turn.jobs > 0 || turn.is_pausing || is_halted)
        return;
    if (!turn.walk)
        begin_turn();
    else if (!server_is_up(turn.walk->server))
        end_turn(RETRY_DELAY);
    else if (!turn.dump && key_queue_is_empty(&turn.queue))
        finish_slice(turn.walk);
    else if (!turn.dump)
        begin_wave(turn.walk);
}

void walks_tick(void)
{
    static struct task task = {.run = advance};
    loop_defer(&task);
}

void walk_start(struct walk *walk)
{
    walk->slice.width = SLICE_WHOLE;
    TAILQ_INSERT_TAIL(&walks, walk, entry);
    walks_tick();
}

void walk_stop(struct walk *walk)
{
    if (turn.walk == walk)
        end_turn(0);
    if (!walk->is_done)
        TAILQ_REMOVE(&walks, walk, entry);
}

void walks_halt(void)
{
    is_halted = true;
}
