#include "route/sweep.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/keydump.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "route/relocate.h"

enum {
    JOBS_PER_WALK = 32,
    SLOWEST_PACE = 20000, /* keys looked at in a second, on one server */
    PASSES_PLANNED = 4,   /* the pace leaves time for this many */
};
#define RETRY_DELAY (250 * MILLISECOND)
#define REFUSED_DELAY (2 * SECOND)
#define SAVED_TIME_MAX (100 * MILLISECOND)

/* The sweep of one server for one hand-over. */
struct walk {
    struct handover_progress *progress; /* names the hand-over; NULL once the walk is called off */
    struct server *server;
    struct keydump *dump; /* NULL between passes */
    uint64_t resume_at;
    uint64_t paced_at;
    double allowance; /* of keys */
    unsigned passes;
    unsigned jobs;
    bool found_misplaced; /* in this pass */
    bool hindered;        /* by a server that is down */
    bool clean;           /* a whole pass has found nothing */
    bool refusal_logged;
    struct task advance;
    LIST_ENTRY(walk) entry;
};

static LIST_HEAD(, walk) walks;

static bool is_sweeping(const struct pool *pool, const struct handover *handover)
{
    return pool->config->sweep && pool->ring && !handover->held_open &&
           handover_phase(handover, clock_now()) == HANDOVER_MOVING;
}

/* NULL when the walk's hand-over has ended or been replaced. */
static const struct pool *pool_of(const struct walk *walk)
{
    for (size_t i = 0; walk->progress && i < current_view->layout->pool_count; i++) {
        const struct handover *handover = &current_view->snapshot->handovers[i];
        const struct pool *pool = &current_view->layout->pools[i];
        if (handover->progress == walk->progress && is_sweeping(pool, handover))
            return pool;
    }
    return NULL;
}

static void end_pass(struct walk *walk, uint64_t pause)
{
    if (walk->dump)
        keydump_close(walk->dump);
    walk->dump = NULL;
    walk->resume_at = clock_now() + pause;
}

static void end_walk(struct walk *walk, bool swept)
{
    end_pass(walk, 0);
    if (walk->progress && !swept)
        walk->progress->sweep = SWEEP_INCOMPLETE;
    walk->progress = NULL;
    if (walk->jobs == 0) {
        loop_cancel(&walk->advance);
        LIST_REMOVE(walk, entry);
        free(walk);
    }
}

static void on_relocated(void *context, bool complete)
{
    struct walk *walk = context;
    walk->jobs--;
    walk->hindered |= !complete;
    loop_defer(&walk->advance);
}

static void refill_allowance(struct walk *walk, const struct pool *pool)
{
    double needed = (double)keydump_expected(walk->dump) * PASSES_PLANNED * SECOND /
                    (double)pool->config->handover;
    double per_microsecond = MAX(needed, SLOWEST_PACE) / SECOND;
    walk->allowance += per_microsecond * (double)(clock_now() - walk->paced_at);
    walk->allowance = MIN(walk->allowance, per_microsecond * SAVED_TIME_MAX);
    walk->paced_at = clock_now();
}

static enum keydump_status take_keys(struct walk *walk, const struct pool *pool)
{
    struct relocation relocation = {pool, walk->server, walk->passes == 0, on_relocated, walk};
    refill_allowance(walk, pool);
    for (; walk->allowance >= 1 && walk->jobs < JOBS_PER_WALK; walk->allowance--) {
        char key[KEY_MAX];
        size_t length;
        enum keydump_status status = keydump_next(walk->dump, key, &length);
        if (status != KEYDUMP_KEY)
            return status;
        count_one(COUNTER_SWEEP_SCANNED);
        walk->progress->keys_scanned++;
        enum relocation_result result = relocate(&relocation, key, length);
        walk->jobs += result != RELOCATION_NONE;
        walk->found_misplaced |= result == RELOCATION_REMOVE;
    }
    return KEYDUMP_WAITING;
}

static void complete(struct walk *walk, const struct pool *pool)
{
    struct handover_progress *progress = walk->progress;
    if (++progress->servers_swept == progress->servers_to_sweep) {
        progress->sweep = SWEEP_DONE;
        log_info("pool %s: sweep done, %" PRIu64 " keys moved", pool->config->name,
                 progress->keys_moved);
    }
    end_walk(walk, true);
}

static void continue_pass(struct walk *walk, const struct pool *pool)
{
    enum keydump_status status = take_keys(walk, pool);
    if (status == KEYDUMP_WAITING)
        return;
    if (status == KEYDUMP_END && !walk->found_misplaced) {
        walk->clean = true;
    } else if (status == KEYDUMP_REFUSED && !walk->refusal_logged) {
        walk->refusal_logged = true;
        log_warning("pool %s: cannot sweep server %s, which refuses `lru_crawler metadump'",
                    pool->config->name, walk->server->address.text);
    }
    walk->passes += status == KEYDUMP_END;
    end_pass(walk, status == KEYDUMP_REFUSED || walk->hindered ? REFUSED_DELAY : RETRY_DELAY);
}

static void advance(struct task *task)
{
    struct walk *walk = CONTAINER_OF(task, struct walk, advance);
    const struct pool *pool = pool_of(walk);
    if (!pool) {
        end_walk(walk, false);
    } else if (walk->dump) {
        continue_pass(walk, pool);
    } else if (walk->jobs == 0 && walk->clean) {
        complete(walk, pool);
    } else if (walk->jobs == 0 && clock_now() >= walk->resume_at && server_is_up(walk->server)) {
        walk->dump = keydump_open(walk->server);
        walk->found_misplaced = walk->hindered = false;
    }
}

static void start(const struct handover *handover)
{
    struct handover_progress *progress = handover->progress;
    progress->servers_swept = 0;
    progress->servers_to_sweep = (unsigned)handover->server_count;
    progress->sweep = SWEEP_RUNNING;
    for (size_t i = 0; i < handover->server_count; i++) {
        struct walk *walk = xmalloc(sizeof *walk);
        *walk = (struct walk){
            .progress = progress, .server = handover->servers[i], .advance.run = advance};
        LIST_INSERT_HEAD(&walks, walk, entry);
    }
}

void sweeps_review(void)
{
    for (struct walk *walk = LIST_FIRST(&walks), *next; walk; walk = next) {
        next = LIST_NEXT(walk, entry);
        if (!current_view || !pool_of(walk))
            end_walk(walk, false);
    }
}

void sweeps_tend(void)
{
    const struct snapshot *snapshot = current_view->snapshot;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        if (!handover->progress)
            continue;
        enum sweep_state state = handover->progress->sweep;
        /* A pass proves nothing while some thread may still write by an earlier placement. */
        bool agreed = views_oldest_generation() >= snapshot->placement_generation;
        if (agreed && is_sweeping(&snapshot->layout->pools[i], handover) &&
            (state == SWEEP_OFF || state == SWEEP_INCOMPLETE))
            start(handover);
    }
    struct walk *walk;
    LIST_FOREACH (walk, &walks, entry)
        loop_defer(&walk->advance);
}
