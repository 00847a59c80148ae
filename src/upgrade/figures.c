#include "upgrade/figures.h"

#include <stdio.h>
#include <stdlib.h>

#include "admin/departures.h"
#include "admin/map_status.h"
#include "admin/recent.h"
#include "inspect/statistics.h"
#include "placement/mirror_counts.h"
#include "placement/pool_counts.h"
#include "route/fleet_stats.h"

#define FRACTION_UNIT 1e9

#define AS_NAME(identifier, ...) #identifier,
static const char *const counter_names[] = {COUNTER_TABLE(AS_NAME)};

static const struct codes results = CODES(RESULT_SET, RESULT_CAS_HIT, RESULT_CAS_MISS,
                                          RESULT_CAS_BADVAL, RESULT_TOUCH_HIT, RESULT_TOUCH_MISS);
static const struct codes mirror_kinds = CODES(MIRROR_READ, MIRROR_WRITE);
static const struct codes mirror_sides = CODES(SIDE_SOURCE, SIDE_MIRROR);
static const struct codes sweep_states =
    CODES(SWEEP_OFF, SWEEP_RUNNING, SWEEP_DONE, SWEEP_INCOMPLETE);

/* `codes` gives their order; without values, it is the array's. Any beyond those are dropped. */
static void tallies_field(struct fields f, tally *tallies, struct codes codes)
{
    for (size_t i = 0, count = count_field(f, codes.count); i < count; i++) {
        if (i < codes.count)
            FIELD(f, tallies[codes.values ? codes.values[i] : i]);
        else
            decode_number(f.in);
    }
}

static void histogram_fields(struct fields f, struct histogram *histogram)
{
    tallies_field(f, histogram->buckets, (struct codes){.count = HISTOGRAM_BUCKETS});
    FIELD(f, histogram->sum);
}

/* Counters go by name, so that a release may add and remove some. */
static void set_fields(struct fields f, struct counters *set)
{
    for (size_t i = 0, count = count_field(f, COUNTER_COUNT); i < count; i++) {
        struct span name =
            f.out ? (struct span){counter_names[i], strlen(counter_names[i])} : (struct span){0};
        span_field(f, &name);
        tally unknown = 0, *counter = &unknown;
        for (size_t j = 0; j < COUNTER_COUNT; j++)
            if (span_is(name, counter_names[j]))
                counter = &set->counts[j];
        FIELD(f, *counter);
    }
    tallies_field(f, set->results, results);
    FIELD(f, set->clients_closed);
    histogram_fields(f, &set->read_latency);
    histogram_fields(f, &set->write_latency);
    histogram_fields(f, &set->read_sizes);
    histogram_fields(f, &set->written_sizes);
}

/* What each pool's own ports have counted, and then the rest. */
static void pack_counters(struct encoder *out, const struct layout *layout)
{
    struct counters rest, own;
    counters_sum(&rest, 0);
    encode_number(out, layout->pool_count + 1);
    for (size_t i = 0; i < layout->pool_count; i++) {
        counters_sum(&own, layout->pools[i].space);
        counters_subtract(&rest, &own);
        encode_number(out, layout->pools[i].space);
        set_fields((struct fields){.out = out}, &own);
    }
    encode_number(out, 0);
    set_fields((struct fields){.out = out}, &rest);
}

/* They become the main thread's, which counts nothing else. */
static void unpack_counters(struct decoder *in)
{
    counters_attach(THREADS_MAX + 1);
    for (size_t left = decode_count(in); left > 0; left--)
        set_fields((struct fields){.in = in}, counters_for_space((uint32_t)decode_number(in)));
}

/* Writes the sum of the lanes, or else, where `counts` is NULL, reads it into the first lane. */
static void mirror_fields(struct fields f, const struct mirror_counts *counts)
{
    uint32_t source_space = counts ? counts->source_space : 0;
    uint32_t mirror_space = counts ? counts->mirror_space : 0;
    FIELD(f, source_space);
    FIELD(f, mirror_space);
    struct mirror_lane total;
    struct mirror_lane *lane =
        counts ? &total : mirror_counts_of(source_space, mirror_space)->lanes;
    if (counts)
        mirror_counts_sum(counts, lane);
    tallies_field(f, lane->sent, mirror_kinds);
    tallies_field(f, lane->dropped, mirror_kinds);
    FIELD(f, lane->errors);
    FIELD(f, lane->copies);
    FIELD(f, lane->compared);
    tallies_field(f, lane->hits, mirror_sides);
    histogram_fields(f, &lane->latency[SIDE_SOURCE]);
    histogram_fields(f, &lane->latency[SIDE_MIRROR]);
}

/* The snapshot's server at `index`, or the one that is read: NULL if this program lacks it. */
static struct server *server_field(struct fields f, const struct snapshot *snapshot, size_t index)
{
    struct address address;
    if (f.in)
        return decode_address(f.in, &address) ? server_find(&address) : NULL;
    encode_text(f.out, snapshot->servers[index]->address.text);
    return snapshot->servers[index];
}

/* As for a mirror, the sum of the lanes is read into the first. */
static void server_fields(struct fields f, struct server *found)
{
    struct lane total = {0};
    struct server *server = found ? found : &(struct server){.lanes = &total};
    struct lane *lane = f.out ? &total : server->lanes;
    if (f.out)
        server_sum_lanes(server, lane);
    bool inherited = found && found->ledger->abandoned.has_inherited;
    FIELD(f, server->down);
    FIELD(f, server->failures);
    FIELD(f, inherited);
    if (f.in && found && inherited)
        ledger_inherit_abandoned(found->ledger);
    FIELD(f, lane->requests);
    FIELD(f, lane->errors);
    FIELD(f, lane->timeouts);
    FIELD(f, lane->refused);
    FIELD(f, lane->bytes_read);
    FIELD(f, lane->bytes_written);
    histogram_fields(f, &lane->latency);
}

void figures_fields(struct fields f, struct daemon_status *status)
{
    const struct layout *layout = status->snapshot->layout;
    FIELD(f, status->started_at);
    FIELD(f, statistics_started);
    FIELD(f, status->reloads.applied);
    FIELD(f, status->reloads.failed);
    FIELD(f, status->reloads.last_at);
    FIELD(f, status->reloads.last_failed);
    TEXT_FIELD(f, status->reloads.last_message);
    TEXT_FIELD(f, status->reloads.last_warnings);
    if (f.out)
        pack_counters(f.out, layout);
    else
        unpack_counters(f.in);
    for (size_t i = 0, count = count_field(f, status->snapshot->server_count); i < count; i++)
        server_fields(f, server_field(f, status->snapshot, i));
    for (size_t i = 0; f.out && i < layout->pool_count; i++)
        if (layout->pools[i].mirror_of)
            mirror_fields(f, layout->pools[i].mirroring.counts);
    while (f.in && f.in->rest.length > 0)
        mirror_fields(f, NULL);
}

static void handover_fields(struct fields f, struct handover *handover,
                            struct handover_progress *progress)
{
    FIELD(f, progress->change);
    FIELD(f, handover->started);
    FIELD(f, handover->ended_lately);
    FIELD(f, progress->ended_at);
    FIELD_AS(f, progress->furthest, progress->furthest * FRACTION_UNIT,
             (double)decode_number(f.in) / FRACTION_UNIT);
    FIELD(f, progress->keys_moved);
    FIELD(f, progress->keys_scanned);
    FIELD(f, progress->keys_lost);
    ENUM_FIELD(f, progress->sweep, sweep_states);
    FIELD(f, progress->servers_to_sweep);
    FIELD(f, progress->servers_swept);
    FIELD(f, progress->start_logged);
    FIELD(f, progress->end_logged);
}

static void unpack_handover(struct fields f, const struct snapshot *snapshot)
{
    char *name = decode_text(f.in);
    const struct pool *pool = name ? layout_pool_named(snapshot->layout, name) : NULL;
    free(name);
    struct handover earlier = {0};
    struct handover_progress read = {.references = 1};
    handover_fields(f, &earlier, &read);

    struct handover *handover = pool ? &snapshot->handovers[pool->index] : NULL;
    if (handover && handover->progress && handover->progress->change == read.change) {
        if (read.sweep == SWEEP_RUNNING) /* it starts again */
            read.sweep = pool->config->sweep ? SWEEP_OFF : SWEEP_INCOMPLETE;
        handover->started = earlier.started;
        *handover->progress = read;
    } else if (handover && !handover->progress && !handover->ended) {
        handover->ended_lately = earlier.ended_lately || !read.ended_at;
        read.ended_at = read.ended_at ? read.ended_at : time(NULL);
        handover->ended = memcpy(xmalloc(sizeof read), &read, sizeof read);
    }
}

static void window_fields(struct fields f, struct window *window)
{
    for (size_t i = 0; i <= WINDOW_STEPS; i++)
        for (size_t j = 0; j < TOTALS_MAX; j++)
            FIELD(f, window->readings[i].values[j]);
}

static void trouble_fields(struct fields f, struct server *server)
{
    struct trouble trouble = server ? server_get_trouble(server) : (struct trouble){0};
    struct span cause = {trouble.cause, strlen(trouble.cause)};
    span_field(f, &cause);
    FIELD(f, trouble.since);
    if (f.in && server && server->admission != ADMISSION_BARRED) {
        snprintf(trouble.cause, sizeof trouble.cause, "%.*s", (int)cause.length, cause.start);
        server->trouble = trouble;
    }
    struct lane total = {0};
    if (f.out && server)
        server_sum_lanes(server, &total);
    FIELD(f, (f.in && server ? server->lanes : &total)->error_replies);
    window_fields(f, server ? &server->recent : &(struct window){0});
    bool is_whole = server && !server->down && !server->map.lacks_keys;
    FIELD(f, is_whole);
    if (f.in && server)
        server->was_whole = is_whole;
}

/* `pool` is NULL for reading. */
static void pool_fields(struct fields f, const struct pool *pool)
{
    uint32_t space = pool ? pool->space : 0;
    uint32_t source_space = pool && pool->mirror_of ? pool->mirror_of->space : 0;
    FIELD(f, space);
    FIELD(f, source_space);
    struct pool_lane total;
    struct pool_lane *lane = pool ? &total : pool_counts_of(space)->lanes;
    if (pool)
        pool_counts_sum(pool->counts, lane);
    FIELD(f, lane->hits);
    FIELD(f, lane->misses);
    set_fields(f, counters_baseline(space));
    if (source_space) {
        struct mirror_counts *counts = mirror_counts_of(source_space, space);
        FIELD(f, counts->trial);
        window_fields(f, &counts->recent);
    }
}

/* Frees `text`, which is NULL for reading. */
static void saved_text_field(struct fields f, char *text, void (*restore)(const char *text))
{
    TEXT_FIELD(f, text);
    if (f.in && text)
        restore(text);
    free(text);
}

void progress_fields(struct fields f, const struct daemon_status *status)
{
    const struct snapshot *snapshot = status->snapshot;
    for (size_t i = 0, count = count_field(f, snapshot->server_count); i < count; i++)
        trouble_fields(f, server_field(f, snapshot, i));
    for (size_t i = 0, count = count_field(f, snapshot->layout->pool_count); i < count; i++)
        pool_fields(f, f.out ? &snapshot->layout->pools[i] : NULL);
    set_fields(f, counters_baseline(0));
    if (f.out)
        fleet_stats_pack(f.out);
    else
        fleet_stats_unpack(f.in);
    if (f.in) /* the new file may have another mirror */
        recent_follow(snapshot);
    saved_text_field(f, f.out ? departures_save() : NULL, departures_restore);
    saved_text_field(f, f.out ? map_status_save(status) : NULL, map_status_restore);
    for (size_t i = 0; f.out && i < snapshot->layout->pool_count; i++) {
        struct handover *handover = &snapshot->handovers[i];
        if (handover->progress || handover->ended) {
            encode_text(f.out, snapshot->layout->pools[i].config->name);
            handover_fields(f, handover, handover->progress ? handover->progress : handover->ended);
        }
    }
    while (f.in && f.in->rest.length > 0)
        unpack_handover(f, snapshot);
}

void figures_note_outcome(struct daemon_status *status, const char *failure)
{
    if (!failure && !status->reloads.last_failed && !status->reloads.last_warnings)
        return;
    free(status->reloads.last_message);
    status->reloads.last_message =
        failure ? xasprintf(UPGRADE_FAILED "%s", failure) : xstrdup("applied by an upgrade");
    status->reloads.last_failed = failure != NULL;
    status->reloads.last_at = time(NULL);
    if (!failure) { /* the whole file has been applied now */
        free(status->reloads.last_warnings);
        status->reloads.last_warnings = NULL;
    }
}
