#include "admin/mirrors.h"

#include "admin/recent.h"
#include "admin/response.h"
#include "placement/mirror_counts.h"

static const char *const kinds[] = {[MIRROR_READ] = "read", [MIRROR_WRITE] = "write"};
static const char *const sides[] = {[SIDE_SOURCE] = "source", [SIDE_MIRROR] = "mirror"};

json_t *mirrors_describe(const struct pool *pool)
{
    const struct pool *mirror = pool->mirror;
    if (!mirror)
        return json_null();
    struct mirror_lane total;
    mirror_counts_sum(mirror->mirroring.counts, &total);
    const char *cause = mirror->mirroring.is_in_use ? "clients still use one of its servers" : NULL;
    json_t *object = json_object();
    put(object, "pool", response_string(mirror->config->name));
    put(object, "share", json_real((double)mirror->mirroring.share / SHARE_UNIT));
    put(object, "cause", response_string(cause));
    put_count(object, "queued", mirror->mirroring.counts->queued);
    put_count(object, "sent", total.sent[MIRROR_READ] + total.sent[MIRROR_WRITE]);
    put_count(object, "dropped", total.dropped[MIRROR_READ] + total.dropped[MIRROR_WRITE]);
    put_count(object, "errors", total.errors);
    put_count(object, "copies", total.copies);
    recent_put_comparison(object, mirror);
    return object;
}

static void set_labels(struct exposition *out, const struct pool *mirror, const char *name,
                       const char *value)
{
    exposition_label(out, "pool", mirror->mirror_of->config->name, "mirror", mirror->config->name,
                     name, value, NULL);
}

static void add_kind(struct exposition *out, const struct pool *mirror,
                     const struct mirror_lane *total, size_t kind)
{
    const struct sample rows[] = {
        {"mirror_requests_total", (double)total->sent[kind], "Requests passed on to the mirror."},
        {"mirror_dropped_total", (double)total->dropped[kind],
         "Requests kept from the mirror, since its queue was full or its server away."},
    };
    set_labels(out, mirror, "kind", kinds[kind]);
    exposition_add(out, rows, ARRAY_LENGTH(rows));
}

static void add_side(struct exposition *out, const struct pool *mirror,
                     const struct mirror_lane *total, size_t side)
{
    set_labels(out, mirror, "side", sides[side]);
    exposition_add_one(out, "mirror_hits_total", (double)total->hits[side],
                       "Of the compared reads, those that found their key.");
    exposition_add_histogram(out, "mirror_duration_seconds", &total->latency[side],
                             "Time that each pool took over the compared reads.");
}

static void add_mirror(struct exposition *out, const struct pool *mirror)
{
    const struct mirror_counts *counts = mirror->mirroring.counts;
    struct mirror_lane total;
    mirror_counts_sum(counts, &total);
    const struct sample rows[] = {
        {"mirror_share", (double)mirror->mirroring.share / SHARE_UNIT,
         "The part of the pool's keys that is mirrored."},
        {"mirror_queued", (double)counts->queued, "Requests on their way to the mirror."},
        {"mirror_queued_bytes", (double)counts->queued_bytes, "Memory in those requests."},
        {"mirror_errors_total", (double)total.errors, "Requests that failed at the mirror."},
        {"mirror_copies_total", (double)total.copies, "Items copied from the pool to its mirror."},
        {"mirror_compared_total", (double)total.compared, "Reads that both pools answered."},
    };
    set_labels(out, mirror, NULL, NULL);
    exposition_add(out, rows, ARRAY_LENGTH(rows));
    for (size_t kind = 0; kind < MIRROR_KINDS; kind++)
        add_kind(out, mirror, &total, kind);
    for (size_t side = 0; side < MIRROR_SIDES; side++)
        add_side(out, mirror, &total, side);
}

void mirrors_add_metrics(struct exposition *out, const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->layout->pools[i].mirror_of)
            add_mirror(out, &snapshot->layout->pools[i]);
}
