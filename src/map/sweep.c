#include "map/sweep.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "map/key_queue.h"
#include "map/relocate.h"
#include "server/lease.h"

enum {
    QUEUE_SHARE = 16, /* of memory_limit */
    WAVE_KEYS = 256,  /* relocated at once */
    WAVE_BYTES = 4 << 20,
    SLOWEST_PACE = 20000, /* keys relocated in a second */
    PASSES_PLANNED = 4,   /* the pace leaves time for this many */
};
#define RETRY_DELAY (250 * MILLISECOND)
#define LONG_RETRY_DELAY (2 * SECOND)
#define LISTING_PATIENCE (10 * SECOND)
#define SAVED_TIME_MAX (100 * MILLISECOND)

/* The sweep of one server for one hand-over. */
struct walk {
    struct handover_progress *progress; /* names the hand-over */
    struct server *server;
    uint32_t server_id;
    uint64_t resume_at;
    bool has_filled_replicas;
    struct slice slice;   /* that this pass has come to */
    bool found_misplaced; /* in this pass */
    bool hindered;        /* in this pass, by an owner that is down or not in */
    bool refusal_logged;
    bool refuses; /* its latest listing */
    TAILQ_ENTRY(walk) entry;
};

static TAILQ_HEAD(, walk) walks = TAILQ_HEAD_INITIALIZER(walks);

/* One listing and the work on it. With one at a time, no server waits to be read. */
static struct {
    struct walk *walk; /* NULL between turns */
    struct keydump *dump;
    struct key_queue queue;
    uint64_t paced_at;
    double allowance; /* of keys */
    unsigned jobs;
} turn;

static bool is_halted;

static void advance_soon(void);

static bool is_sweeping(const struct pool *pool, const struct handover *handover)
{
    return pool->config->sweep && pool->config->handover && pool->lease->sweeps && pool->ring &&
           !handover->is_switching && handover->phase == HANDOVER_MOVING;
}

/* NULL when the walk's hand-over has been replaced. */
static const struct pool *pool_of(const struct walk *walk)
{
    for (size_t i = 0; current_view && i < current_view->layout->pool_count; i++)
        if (current_view->snapshot->handovers[i].progress == walk->progress)
            return &current_view->layout->pools[i];
    return NULL;
}

static void end_listing(void)
{
    keydump_cancel(&turn.dump);
    advance_soon();
}

static void end_turn(uint64_t pause)
{
    end_listing();
    key_queue_destroy(&turn.queue);
    turn.walk->resume_at = clock_now() + pause;
    TAILQ_REMOVE(&walks, turn.walk, entry);
    TAILQ_INSERT_TAIL(&walks, turn.walk, entry);
    turn.walk = NULL;
}

static void note_refusal(struct walk *walk, bool refuses)
{
    walk->progress->servers_refusing += (unsigned)refuses - (unsigned)walk->refuses;
    walk->refuses = refuses;
}

static void end_walk(struct walk *walk)
{
    note_refusal(walk, false);
    if (turn.walk == walk)
        end_turn(0);
    TAILQ_REMOVE(&walks, walk, entry);
    free(walk);
}

static void on_relocated(void *context, struct job_result *result)
{
    (void)context;
    count_by(COUNTER_SWEEP_LOST, result->item_lost);
    if (turn.walk) {
        turn.walk->hindered |= !result->complete;
        turn.walk->progress->keys_lost += result->item_lost;
    }
    if (--turn.jobs == 0)
        advance_soon();
}

static struct relocation relocation_for(const struct walk *walk)
{
    return (struct relocation){pool_of(walk), walk->server, !walk->has_filled_replicas};
}

static void on_listed(void *context, const struct dumped_key *key)
{
    (void)context;
    struct relocation relocation = relocation_for(turn.walk);
    enum relocation_need need = relocation_need(&relocation, key);
    count_one(COUNTER_SWEEP_SCANNED);
    turn.walk->progress->keys_scanned++;
    turn.walk->found_misplaced |= need == RELOCATION_REMOVE;
    if (need != RELOCATION_NONE)
        key_queue_add(&turn.queue, key);
}

static void on_listing_ended(void *context, enum keydump_result result, const char *cause)
{
    struct walk *walk = context;
    turn.dump = NULL;
    note_refusal(walk, result == KEYDUMP_REFUSED);
    if (result == KEYDUMP_REFUSED && !walk->refusal_logged) {
        walk->refusal_logged = true;
        log_warning("pool %s: cannot sweep server %s, which %s", pool_of(walk)->config->name,
                    walk->server->address.text, cause);
    }
    if (result == KEYDUMP_COMPLETE)
        end_listing();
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

/* Each slice of each server gets an equal part of the time. */
static void refill_allowance(const struct pool *pool)
{
    double slices = (double)SLICE_WHOLE / (double)turn.queue.slice.width;
    double keys = (double)turn.queue.count * slices * turn.walk->progress->servers_to_sweep;
    double per_microsecond =
        MAX(keys * PASSES_PLANNED / (double)pool->config->handover, (double)SLOWEST_PACE / SECOND);
    turn.allowance += per_microsecond * (double)(clock_now() - turn.paced_at);
    turn.allowance = MIN(turn.allowance, per_microsecond * SAVED_TIME_MAX);
    turn.paced_at = clock_now();
}

static void begin_wave(void)
{
    struct relocation relocation = relocation_for(turn.walk);
    refill_allowance(relocation.pool);
    struct dumped_key key;
    for (size_t bytes = 0; turn.allowance >= 1 && turn.jobs < WAVE_KEYS && bytes < WAVE_BYTES &&
                           key_queue_take(&turn.queue, &key);
         bytes += key.item_size) {
        turn.allowance--;
        turn.jobs++;
        relocate(&relocation, &key, on_relocated);
    }
}

static void report_done(const char *name, const struct handover_progress *progress)
{
    if (progress->keys_lost > 0)
        log_warning("pool %s: the sweep lost %" PRIu64
                    " items that could not be copied: check that "
                    "their new owners have room, as large an item size (-I), and memcached 1.6.13",
                    name, progress->keys_lost);
    log_info("pool %s: sweep done, %" PRIu64 " keys moved", name, progress->keys_moved);
}

static void complete(struct walk *walk)
{
    struct handover_progress *progress = walk->progress;
    if (++progress->servers_swept == progress->servers_to_sweep) {
        report_done(pool_of(walk)->config->name, progress);
        progress->sweep = SWEEP_DONE;
    }
    end_walk(walk);
}

static void finish_slice(struct walk *walk)
{
    walk->slice = turn.queue.slice;
    walk->slice.start += walk->slice.width;
    if (walk->slice.start < SLICE_WHOLE) {
        end_turn(0);
    } else if (walk->found_misplaced || walk->hindered) {
        end_turn(walk->hindered ? LONG_RETRY_DELAY : RETRY_DELAY);
        walk->has_filled_replicas |= !walk->hindered;
        walk->slice = (struct slice){0, SLICE_WHOLE};
        walk->found_misplaced = walk->hindered = false;
    } else {
        complete(walk);
    }
}

static void advance(struct task *task)
{
    (void)task;
    if (turn.jobs > 0 || is_halted)
        return;
    if (!turn.walk)
        begin_turn();
    else if (!server_is_up(turn.walk->server))
        end_turn(RETRY_DELAY);
    else if (!turn.dump && key_queue_is_empty(&turn.queue))
        finish_slice(turn.walk);
    else if (!turn.dump)
        begin_wave();
}

static void advance_soon(void)
{
    static struct task task = {.run = advance};
    loop_defer(&task);
}

static void add_walk(struct handover_progress *progress, struct server *server)
{
    struct walk *walk = xmalloc(sizeof *walk);
    *walk = (struct walk){.progress = progress,
                          .server = server,
                          .server_id = server->id,
                          .slice.width = SLICE_WHOLE};
    TAILQ_INSERT_TAIL(&walks, walk, entry);
}

static void start(const struct handover *handover)
{
    struct handover_progress *progress = handover->progress;
    for (size_t i = 0; i < handover->server_count; i++)
        add_walk(progress, handover->servers[i]);
    progress->servers_swept = 0;
    progress->servers_to_sweep = (unsigned)handover->server_count;
    progress->sweep = SWEEP_RUNNING;
}

static bool can_go_on(const struct walk *walk)
{
    const struct pool *pool = pool_of(walk);
    /* A reload may have replaced the server by one that is dialled otherwise. */
    return pool && is_sweeping(pool, &current_view->snapshot->handovers[pool->index]) &&
           snapshot_server(current_view->snapshot, walk->server_id);
}

void sweeps_review(void)
{
    struct walk *walk;
    TAILQ_FOREACH (walk, &walks, entry)
        if (walk->progress->sweep == SWEEP_RUNNING && !can_go_on(walk))
            walk->progress->sweep = SWEEP_INCOMPLETE;
    struct walk *next;
    for (walk = TAILQ_FIRST(&walks); walk; walk = next) {
        next = TAILQ_NEXT(walk, entry);
        if (walk->progress->sweep != SWEEP_RUNNING)
            end_walk(walk);
        else if (walk->server->down)
            note_refusal(walk, false);
    }
}

void sweeps_tend(void)
{
    sweeps_review();
    const struct snapshot *snapshot = current_view->snapshot;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        if (!handover->progress)
            continue;
        enum sweep_state state = handover->progress->sweep;
        /* A pass proves nothing while some thread may still write by an earlier placement. */
        const struct pool *pool = &snapshot->layout->pools[i];
        if (view_is_settled(current_view, pool) && is_sweeping(pool, handover) &&
            (state == SWEEP_OFF || state == SWEEP_INCOMPLETE))
            start(handover);
    }
    advance_soon();
}

void sweeps_halt(void)
{
    is_halted = true;
}
