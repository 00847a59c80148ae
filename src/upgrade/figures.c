#include "upgrade/figures.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "inspect/statistics.h"
#include "placement/mirror_counts.h"

#define FRACTION_UNIT 1e9

#define AS_NAME(identifier, ...) #identifier,
static const char *const counter_names[] = {COUNTER_TABLE(AS_NAME)};

static void pack_tallies(struct encoder *out, const tally *tallies, size_t count)
{
    encode_number(out, count);
    for (size_t i = 0; i < count; i++)
        encode_number(out, tally_get(&tallies[i]));
}

static void unpack_tallies(struct decoder *in, tally *tallies, size_t count)
{
    size_t given = decode_count(in);
    for (size_t i = 0; i < given; i++) {
        uint64_t number = decode_number(in);
        if (i < count)
            tally_add(&tallies[i], number);
    }
}

static void pack_histogram(struct encoder *out, const struct histogram *histogram)
{
    pack_tallies(out, histogram->buckets, HISTOGRAM_BUCKETS);
    encode_number(out, tally_get(&histogram->sum));
}

static void unpack_histogram(struct decoder *in, struct histogram *histogram)
{
    unpack_tallies(in, histogram->buckets, HISTOGRAM_BUCKETS);
    tally_add(&histogram->sum, decode_number(in));
}

/* Counters go by name, so that a release may add and remove some. */
static void pack_set(struct encoder *out, const struct counters *set)
{
    encode_number(out, COUNTER_COUNT);
    for (size_t i = 0; i < COUNTER_COUNT; i++) {
        encode_text(out, counter_names[i]);
        encode_number(out, tally_get(&set->counts[i]));
    }
    pack_tallies(out, set->results, RESULT_COUNT);
    encode_number(out, tally_get(&set->clients_closed));
    pack_histogram(out, &set->read_latency);
    pack_histogram(out, &set->write_latency);
    pack_histogram(out, &set->read_sizes);
    pack_histogram(out, &set->written_sizes);
}

static void unpack_set(struct decoder *in, struct counters *set)
{
    for (size_t left = decode_count(in); left > 0; left--) {
        char *name = decode_text(in);
        uint64_t number = decode_number(in);
        for (size_t i = 0; name && i < COUNTER_COUNT; i++)
            if (strcmp(name, counter_names[i]) == 0)
                tally_add(&set->counts[i], number);
        free(name);
    }
    unpack_tallies(in, set->results, RESULT_COUNT);
    tally_add(&set->clients_closed, decode_number(in));
    unpack_histogram(in, &set->read_latency);
    unpack_histogram(in, &set->write_latency);
    unpack_histogram(in, &set->read_sizes);
    unpack_histogram(in, &set->written_sizes);
}

/* A set is tallies alone. */
static void subtract_set(struct counters *total, const struct counters *part)
{
    for (size_t i = 0; i < sizeof *total / sizeof(tally); i++)
        tally_add((tally *)total + i, -tally_get((const tally *)part + i));
}

/* What each pool's own ports have counted, and then the rest. */
static void pack_counters(struct encoder *out, const struct layout *layout)
{
    struct counters rest, own;
    counters_sum(&rest);
    encode_number(out, layout->pool_count + 1);
    for (size_t i = 0; i < layout->pool_count; i++) {
        counters_sum_space(&own, layout->pools[i].space);
        subtract_set(&rest, &own);
        encode_number(out, layout->pools[i].space);
        pack_set(out, &own);
    }
    encode_number(out, 0);
    pack_set(out, &rest);
}

/* They become the main thread's, which counts nothing else. */
static void unpack_counters(struct decoder *in)
{
    counters_attach(THREADS_MAX + 1);
    for (size_t left = decode_count(in); left > 0; left--)
        unpack_set(in, counters_for_space((uint32_t)decode_number(in)));
}

static void pack_mirror(struct encoder *out, const struct mirror_counts *counts)
{
    struct mirror_lane total;
    mirror_counts_sum(counts, &total);
    encode_number(out, counts->source_space);
    encode_number(out, counts->mirror_space);
    pack_tallies(out, total.sent, MIRROR_KINDS);
    pack_tallies(out, total.dropped, MIRROR_KINDS);
    encode_number(out, tally_get(&total.errors));
    encode_number(out, tally_get(&total.copies));
    encode_number(out, tally_get(&total.compared));
    pack_tallies(out, total.hits, MIRROR_SIDES);
    pack_histogram(out, &total.latency[SIDE_SOURCE]);
    pack_histogram(out, &total.latency[SIDE_MIRROR]);
}

static void unpack_mirror(struct decoder *in)
{
    uint32_t source_space = (uint32_t)decode_number(in);
    struct mirror_lane *lane = mirror_counts_of(source_space, (uint32_t)decode_number(in))->lanes;
    unpack_tallies(in, lane->sent, MIRROR_KINDS);
    unpack_tallies(in, lane->dropped, MIRROR_KINDS);
    tally_add(&lane->errors, decode_number(in));
    tally_add(&lane->copies, decode_number(in));
    tally_add(&lane->compared, decode_number(in));
    unpack_tallies(in, lane->hits, MIRROR_SIDES);
    unpack_histogram(in, &lane->latency[SIDE_SOURCE]);
    unpack_histogram(in, &lane->latency[SIDE_MIRROR]);
}

static void pack_server(struct encoder *out, const struct server *server)
{
    struct lane total;
    server_sum_lanes(server, &total);
    encode_text(out, server->address.text);
    encode_number(out, server->down);
    encode_number(out, server->failures);
    encode_number(out, server->ledger->inherited);
    encode_number(out, tally_get(&total.requests));
    encode_number(out, tally_get(&total.errors));
    encode_number(out, tally_get(&total.timeouts));
    encode_number(out, tally_get(&total.refused));
    encode_number(out, tally_get(&total.bytes_read));
    encode_number(out, tally_get(&total.bytes_written));
    pack_histogram(out, &total.latency);
}

static void unpack_server(struct decoder *in)
{
    struct lane unused_lane = {0};
    struct server removed = {.lanes = &unused_lane};
    struct address address;
    struct server *found = decode_address(in, &address) ? server_find(&address) : NULL;
    struct server *server = found ? found : &removed;
    server->down = decode_number(in);
    server->failures = (unsigned)decode_number(in);
    if (decode_number(in) && found)
        ledger_inherit_abandoned(server->ledger);
    tally_add(&server->lanes->requests, decode_number(in));
    tally_add(&server->lanes->errors, decode_number(in));
    tally_add(&server->lanes->timeouts, decode_number(in));
    tally_add(&server->lanes->refused, decode_number(in));
    tally_add(&server->lanes->bytes_read, decode_number(in));
    tally_add(&server->lanes->bytes_written, decode_number(in));
    unpack_histogram(in, &server->lanes->latency);
}

void figures_pack(struct encoder *out, const struct daemon_status *status)
{
    encode_number(out, (uint64_t)status->started_at);
    encode_number(out, statistics_started());
    encode_number(out, status->reloads_applied);
    encode_number(out, status->reloads_failed);
    encode_number(out, (uint64_t)status->last_reload_at);
    encode_number(out, status->last_reload_failed);
    encode_text(out, status->last_reload_message);
    encode_text(out, status->last_reload_warnings);
    pack_counters(out, status->snapshot->layout);
    encode_number(out, status->snapshot->server_count);
    for (size_t i = 0; i < status->snapshot->server_count; i++)
        pack_server(out, status->snapshot->servers[i]);
    const struct layout *layout = status->snapshot->layout;
    for (size_t i = 0; i < layout->pool_count; i++)
        if (layout->pools[i].mirror_of)
            pack_mirror(out, layout->pools[i].mirroring.counts);
}

void figures_unpack(struct decoder *in, struct daemon_status *status)
{
    status->started_at = (time_t)decode_number(in);
    statistics_set_started(decode_number(in));
    status->reloads_applied = decode_number(in);
    status->reloads_failed = decode_number(in);
    status->last_reload_at = (time_t)decode_number(in);
    status->last_reload_failed = decode_number(in);
    status->last_reload_message = decode_text(in);
    status->last_reload_warnings = decode_text(in);
    unpack_counters(in);
    for (size_t left = decode_count(in); left > 0; left--)
        unpack_server(in);
    while (in->rest.length > 0)
        unpack_mirror(in);
}

static void pack_handover(struct encoder *out, const struct pool *pool,
                          const struct handover *handover)
{
    const struct handover_progress *progress =
        handover->progress ? handover->progress : handover->ended;
    if (!progress)
        return;
    encode_text(out, pool->config->name);
    encode_number(out, progress->change);
    encode_number(out, handover->started);
    encode_number(out, handover->ended_lately);
    encode_number(out, (uint64_t)progress->ended_at);
    encode_number(out, (uint64_t)(progress->furthest * FRACTION_UNIT));
    encode_number(out, progress->keys_moved);
    encode_number(out, progress->keys_scanned);
    encode_number(out, progress->keys_lost);
    encode_number(out, progress->sweep);
    encode_number(out, progress->servers_to_sweep);
    encode_number(out, progress->servers_swept);
    encode_number(out, progress->start_logged);
    encode_number(out, progress->end_logged);
}

static void unpack_handover(struct decoder *in, const struct snapshot *snapshot)
{
    char *name = decode_text(in);
    const struct pool *pool = name ? layout_pool_named(snapshot->layout, name) : NULL;
    free(name);
    struct handover_progress read = {.references = 1, .change = (uint32_t)decode_number(in)};
    uint64_t started = decode_number(in);
    bool ended_lately = decode_number(in);
    read.ended_at = (time_t)decode_number(in);
    read.furthest = (double)decode_number(in) / FRACTION_UNIT;
    read.keys_moved = decode_number(in);
    read.keys_scanned = decode_number(in);
    read.keys_lost = decode_number(in);
    read.sweep = (enum sweep_state)decode_at_most(in, SWEEP_INCOMPLETE);
    read.servers_to_sweep = (unsigned)decode_number(in);
    read.servers_swept = (unsigned)decode_number(in);
    read.start_logged = decode_number(in);
    read.end_logged = decode_number(in);

    struct handover *handover = pool ? &snapshot->handovers[pool->index] : NULL;
    if (handover && handover->progress && handover->progress->change == read.change) {
        if (read.sweep != SWEEP_DONE) /* it starts again */
            read.sweep = SWEEP_OFF;
        handover->started = started;
        *handover->progress = read;
    } else if (handover && !handover->progress && !handover->ended) {
        read.ended_at = read.ended_at ? read.ended_at : time(NULL);
        handover->ended = memcpy(xmalloc(sizeof read), &read, sizeof read);
        handover->ended_lately = ended_lately;
    }
}

void figures_pack_standing(struct encoder *out, const struct daemon_status *status)
{
    const struct snapshot *snapshot = status->snapshot;
    encode_number(out, snapshot->server_count);
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct trouble trouble = server_get_trouble(snapshot->servers[i]);
        encode_text(out, snapshot->servers[i]->address.text);
        encode_text(out, trouble.cause);
        encode_number(out, (uint64_t)trouble.since);
    }
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        pack_handover(out, &snapshot->layout->pools[i], &snapshot->handovers[i]);
}

static void unpack_trouble(struct decoder *in)
{
    struct address address;
    struct server *server = decode_address(in, &address) ? server_find(&address) : NULL;
    struct span cause = decode_bytes(in);
    struct trouble trouble = {.since = (time_t)decode_number(in)};
    if (cause.length > 0)
        snprintf(trouble.cause, sizeof trouble.cause, "%.*s", (int)cause.length, cause.start);
    if (server && !server->barred)
        server->trouble = trouble;
}

void figures_note_failure(struct daemon_status *status, const char *cause)
{
    free(status->last_reload_message);
    status->last_reload_message = xasprintf("upgrade failed: %s", cause);
    status->last_reload_failed = true;
    status->last_reload_at = time(NULL);
}

void figures_unpack_standing(struct decoder *in, struct daemon_status *status, const char *failure)
{
    for (size_t left = in->rest.length > 0 ? decode_count(in) : 0; left > 0; left--)
        unpack_trouble(in);
    while (in->rest.length > 0)
        unpack_handover(in, status->snapshot);
    if (failure) {
        figures_note_failure(status, failure);
    } else if (status->last_reload_failed || status->last_reload_warnings) {
        /* The whole file has been applied now. */
        free(status->last_reload_message);
        free(status->last_reload_warnings);
        status->last_reload_message = xstrdup("applied by an upgrade");
        status->last_reload_warnings = NULL;
        status->last_reload_failed = false;
        status->last_reload_at = time(NULL);
    }
}
