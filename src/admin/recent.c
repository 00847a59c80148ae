#include "admin/recent.h"

#include <stdio.h>
#include <sys/param.h>

#include "admin/fleet.h"
#include "base/json.h"
#include "base/timer.h"
#include "placement/mirror_counts.h"

#define SLOW_REPLY (100 * MILLISECOND)
#define FAILING_SHARE 0.01

/* One bad moment is no problem: the trouble has to show in this many of the window's seconds. */
enum { FAILING_SECONDS = 2, SLOW_SECONDS = 3 };

enum { SECONDS_PER_MIRROR_STEP = 6 };

/* The last is no total, but how long the janitor waits for a replica, which reads may avoid. */
enum server_total { ASKED, UNANSWERED, ERROR_REPLIES, REPLIES, WAITED, ROUND_TRIP };
enum mirror_total { COMPARED, SOURCE_HITS, MIRROR_HITS, SOURCE_WAITED, MIRROR_WAITED };

static struct {
    const struct daemon_status *status;
    struct event *timer;
    unsigned seconds;
} recent;

static struct window_reading read_server(const struct server *server)
{
    struct lane total;
    server_sum_lanes(server, &total);
    struct window_reading totals = {{[ASKED] = total.requests + total.refused,
                                     [UNANSWERED] = total.errors + total.refused,
                                     [ERROR_REPLIES] = total.error_replies,
                                     [WAITED] = total.latency.sum}};
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        totals.values[REPLIES] += total.latency.buckets[i];
    return totals;
}

static struct window_reading read_mirror(const struct pool *mirror)
{
    struct mirror_lane total;
    mirror_counts_sum(mirror->mirroring.counts, &total);
    return (struct window_reading){{[COMPARED] = total.compared,
                                    [SOURCE_HITS] = total.hits[SIDE_SOURCE],
                                    [MIRROR_HITS] = total.hits[SIDE_MIRROR],
                                    [SOURCE_WAITED] = total.latency[SIDE_SOURCE].sum,
                                    [MIRROR_WAITED] = total.latency[SIDE_MIRROR].sum}};
}

static void on_second(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    const struct snapshot *snapshot = recent.status->snapshot;
    for (size_t i = 0; i < snapshot->server_count; i++)
        window_add(&snapshot->servers[i]->recent, read_server(snapshot->servers[i]));
    recent.seconds++;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct pool *pool = &snapshot->layout->pools[i];
        for (size_t j = 0; pool_is_replicated(pool) && j < pool->node_count; j++) {
            struct server *server = pool->nodes[j].server;
            if (pool->nodes[j].weight > 0 && fleet_is_serving(server))
                server->recent.readings[0].values[ROUND_TRIP] = server->map.round_trip;
        }
        if (pool->mirror_of && recent.seconds % SECONDS_PER_MIRROR_STEP == 0)
            window_add(&pool->mirroring.counts->recent, read_mirror(pool));
    }
    timer_set(recent.timer, SECOND);
}

void recent_start(struct event_base *base, const struct daemon_status *status)
{
    recent.status = status;
    recent.timer = allocated(evtimer_new(base, on_second, NULL));
    timer_set(recent.timer, SECOND);
}

void recent_stop(void)
{
    event_free(recent.timer);
}

void recent_follow(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct pool *pool = &snapshot->layout->pools[i];
        uint64_t trial = pool->fingerprint + pool->mirroring.share;
        if (pool->mirror_of && pool->mirroring.counts->trial != trial) {
            pool->mirroring.counts->trial = trial;
            window_restart(&pool->mirroring.counts->recent, read_mirror(pool));
        }
    }
}

struct diagnosis recent_diagnose(const struct server *server)
{
    const struct window *window = &server->recent;
    uint64_t asked = 0, unanswered = 0, error_replies = 0, slow_wait = 0;
    unsigned failing_seconds = 0, slow_seconds = 0;
    for (size_t i = 0; i < WINDOW_STEPS && fleet_is_serving(server); i++) {
        uint64_t failed_before = unanswered + error_replies;
        asked += window_growth(window, i, ASKED);
        unanswered += window_growth(window, i, UNANSWERED);
        error_replies += window_growth(window, i, ERROR_REPLIES);
        failing_seconds += unanswered + error_replies > failed_before;
        uint64_t mean =
            window_growth(window, i, WAITED) / MAX(window_growth(window, i, REPLIES), 1);
        uint64_t wait = MAX(mean, window->readings[i].values[ROUND_TRIP]);
        slow_seconds += wait >= SLOW_REPLY;
        slow_wait += wait >= SLOW_REPLY ? wait : 0;
    }

    struct diagnosis diagnosis = {NOT_DEGRADED, ""};
    double failed = (double)(unanswered + error_replies) / (double)MAX(asked, 1);
    if (failing_seconds >= FAILING_SECONDS && failed >= FAILING_SHARE) {
        diagnosis.degradation = DEGRADED_FAILING;
        snprintf(diagnosis.symptom, sizeof diagnosis.symptom,
                 "%.0f%% of its requests in the last %d s got %s", 100 * MIN(failed, 1),
                 WINDOW_STEPS, error_replies > unanswered ? "SERVER_ERROR" : "no reply");
    } else if (slow_seconds >= SLOW_SECONDS) {
        diagnosis.degradation = DEGRADED_SLOW;
        snprintf(diagnosis.symptom, sizeof diagnosis.symptom,
                 "its replies took %.0f ms in %u of the last %d s",
                 (double)slow_wait / slow_seconds / MILLISECOND, slow_seconds, WINDOW_STEPS);
    }
    return diagnosis;
}

static json_t *describe_comparison(struct window_reading totals, struct window_reading since)
{
    json_int_t grown[TOTALS_MAX];
    for (size_t i = 0; i < TOTALS_MAX; i++)
        grown[i] = (json_int_t)(totals.values[i] - since.values[i]);
    return json_pack("{s:I, s:{s:I, s:I}, s:{s:f, s:f}}", "compared", grown[COMPARED], "hits",
                     "source", grown[SOURCE_HITS], "mirror", grown[MIRROR_HITS], "wait_seconds",
                     "source", (double)grown[SOURCE_WAITED] / SECOND, "mirror",
                     (double)grown[MIRROR_WAITED] / SECOND);
}

void recent_put_comparison(json_t *object, const struct pool *mirror)
{
    struct window_reading totals = read_mirror(mirror);
    const struct window *window = &mirror->mirroring.counts->recent;
    json_object_update_new(object, describe_comparison(totals, (struct window_reading){0}));
    put(object, "recent", describe_comparison(totals, window->readings[WINDOW_STEPS]));
}
