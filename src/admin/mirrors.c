#include "admin/mirrors.h"

#include <stdlib.h>

#include "admin/response.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/mirror_counts.h"

static const char *const kinds[] = {[MIRROR_READ] = "read", [MIRROR_WRITE] = "write"};
static const char *const sides[] = {[SIDE_SOURCE] = "source", [SIDE_MIRROR] = "mirror"};

static size_t count_missed(const struct pool *mirror)
{
    size_t count = 0;
    for (size_t i = 0; i < mirror->member_count; i++)
        count += mirror->members[i].server->ledger->missed.count;
    return count;
}

static const char *trouble_of(const struct snapshot *snapshot, const struct server *server)
{
    if (!snapshot_only_mirrors_to(snapshot, server))
        return "is in use for clients too, so it is sent nothing";
    if (server->down)
        return "is down";
    return NULL;
}

/* Why it is not safe to promote, for the caller to free; or NULL. */
static char *find_cause(const struct snapshot *snapshot, const struct pool *mirror)
{
    if (mirror->mirroring.share == 0)
        return xstrdup("its share is 0, so it gets no writes");
    if (!mirror->ring)
        return xstrdup("it has no servers");
    size_t missed = count_missed(mirror);
    if (missed > 0)
        return xasprintf("it has missed writes of %zu key%s", missed, missed == 1 ? "" : "s");
    for (size_t i = 0; i < mirror->member_count; i++) {
        const struct member *member = &mirror->members[i];
        const char *trouble = member->weight > 0 ? trouble_of(snapshot, member->server) : NULL;
        if (trouble)
            return xasprintf("its server %s %s", member->name, trouble);
    }
    return NULL;
}

/* What "safe" rests on, and the proxy cannot see. Only a group or `handover_with` would show it. */
static const char condition[] = "no other proxy or client writes to this pool's servers";

static json_int_t sum_of_kinds(const tally counts[MIRROR_KINDS])
{
    uint64_t sum = tally_get(&counts[MIRROR_READ]) + tally_get(&counts[MIRROR_WRITE]);
    return (json_int_t)sum;
}

json_t *mirrors_describe(const struct snapshot *snapshot, const struct pool *pool)
{
    const struct pool *mirror = pool->mirror;
    if (!mirror)
        return json_null();
    struct mirror_lane total;
    mirror_counts_sum(mirror->mirroring.counts, &total);
    json_t *hits = json_object();
    json_t *waits = json_object();
    for (size_t side = 0; side < MIRROR_SIDES; side++) {
        json_object_set_new(hits, sides[side], json_integer((json_int_t)total.hits[side]));
        json_object_set_new(waits, sides[side],
                            json_real((double)total.latency[side].sum / SECOND));
    }
    char *cause = find_cause(snapshot, mirror);
    json_t *object =
        json_pack("{s:o, s:f, s:b, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:o}", "pool",
                  response_string(mirror->config->name), "share",
                  (double)mirror->mirroring.share / SHARE_UNIT, "safe_to_promote", !cause, "cause",
                  response_string(cause), "missed_writes", (json_int_t)count_missed(mirror),
                  "queued", (json_int_t)mirror->mirroring.counts->queued, "sent",
                  sum_of_kinds(total.sent), "dropped", sum_of_kinds(total.dropped), "errors",
                  (json_int_t)total.errors, "copies", (json_int_t)total.copies, "compared",
                  (json_int_t)total.compared, "hits", hits, "wait_seconds", waits);
    json_object_set_new(object, "safe_only_if", response_string(cause ? NULL : condition));
    free(cause);
    return allocated(object);
}

static char *labels_of(const struct pool *mirror, const char *name, const char *value)
{
    return exposition_labels("pool", mirror->mirror_of->config->name, "mirror",
                             mirror->config->name, name, value, NULL);
}

static void add_kind(struct exposition *out, const struct pool *mirror,
                     const struct mirror_lane *total, size_t kind)
{
    const struct sample rows[] = {
        {"mirror_requests_total", (double)total->sent[kind], "Requests passed on to the mirror."},
        {"mirror_dropped_total", (double)total->dropped[kind],
         "Requests kept from the mirror, since its queue was full or its server away."},
    };
    char *labels = labels_of(mirror, "kind", kinds[kind]);
    exposition_add(out, labels, rows, ARRAY_LENGTH(rows));
    free(labels);
}

static void add_side(struct exposition *out, const struct pool *mirror,
                     const struct mirror_lane *total, size_t side)
{
    char *labels = labels_of(mirror, "side", sides[side]);
    exposition_add(out, labels,
                   &(struct sample){"mirror_hits_total", (double)total->hits[side],
                                    "Of the compared reads, those that found their key."},
                   1);
    exposition_add_histogram(out, labels, "mirror_duration_seconds", &total->latency[side],
                             "Time that each pool took over the compared reads.");
    free(labels);
}

static void add_mirror(struct exposition *out, const struct snapshot *snapshot,
                       const struct pool *mirror)
{
    const struct mirror_counts *counts = mirror->mirroring.counts;
    struct mirror_lane total;
    mirror_counts_sum(counts, &total);
    char *cause = find_cause(snapshot, mirror);
    const struct sample rows[] = {
        {"mirror_share", (double)mirror->mirroring.share / SHARE_UNIT,
         "The part of the pool's keys that is mirrored."},
        {"mirror_safe_to_promote", !cause,
         "1 while the mirror is up and has missed none of this proxy's writes."},
        {"mirror_queued", (double)counts->queued, "Requests on their way to the mirror."},
        {"mirror_queued_bytes", (double)counts->queued_bytes, "Memory in those requests."},
        {"mirror_errors_total", (double)total.errors, "Requests that failed at the mirror."},
        {"mirror_copies_total", (double)total.copies, "Items copied from the pool to its mirror."},
        {"mirror_compared_total", (double)total.compared, "Reads that both pools answered."},
    };
    free(cause);
    char *labels = labels_of(mirror, NULL, NULL);
    exposition_add(out, labels, rows, ARRAY_LENGTH(rows));
    free(labels);
    for (size_t kind = 0; kind < MIRROR_KINDS; kind++)
        add_kind(out, mirror, &total, kind);
    for (size_t side = 0; side < MIRROR_SIDES; side++)
        add_side(out, mirror, &total, side);
}

void mirrors_add_metrics(struct exposition *out, const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->layout->pools[i].mirror_of)
            add_mirror(out, snapshot, &snapshot->layout->pools[i]);
}
