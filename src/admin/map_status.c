#include "admin/map_status.h"

#include <sys/param.h>

#include "admin/fleet.h"
#include "admin/response.h"
#include "base/log.h"
#include "map/maps.h"

/* A start or a step holds requests for up to a lease. That is no reason to send clients away. */
enum { LEASES_OF_GRACE = 3 };

enum step { NONE, PROPOSED, CLEANING, LEARNING, SWITCHING, MOVING, DELETING };

static const char *const step_names[] = {"none",      "proposed", "cleaning", "learning",
                                         "switching", "moving",   "deleting"};

/* After an upgrade it takes a roll call to learn again whom a change waits for. */
static struct {
    json_t *by_pool; /* what the earlier program said, or NULL */
    uint64_t since;
} inherited;

static size_t count_listed(const struct waits *waits)
{
    return MIN(waits->count, WAITS_MAX);
}

static bool waits_for_a_proxy(const struct waits *waits)
{
    for (size_t i = 0; i < count_listed(waits); i++)
        if (waits->list[i].is_proxy)
            return true;
    return false;
}

/* The next change may be proposed while keys still move. */
static enum step step_of(const struct domain_report *report)
{
    static const enum step steps[] = {
        [MAP_STABLE] = NONE,   [MAP_LEARNING] = LEARNING, [MAP_SWITCHING] = SWITCHING,
        [MAP_MOVING] = MOVING, [MAP_DELETING] = DELETING,
    };
    const struct domain_status *status = &report->status;
    enum step step = steps[report->stage];
    if (!report->has_map || (step != NONE && step != MOVING))
        return step;
    if (waits_for_a_proxy(&status->waits))
        return PROPOSED;
    if (status->is_cleaning || (step == NONE && status->waits.count > 0))
        return CLEANING;
    return !report->is_in_force && (status->file_differs || status->leader[0]) ? PROPOSED : step;
}

/* A proxy's own findings can repeat the leader's. */
static bool repeats(const struct waits *waits, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (strcmp(waits->list[i].name, waits->list[index].name) == 0)
            return true;
    return false;
}

static json_t *describe_wait(const struct snapshot *snapshot, const struct wait *wait)
{
    if (wait->is_proxy)
        return json_pack("{s:o, s:o}", "proxy", response_string(wait->name), "reason",
                         response_string(wait->reason));
    const struct server *server = server_find_by_text(wait->name);
    return json_pack("{s:o, s:o, s:o}", "server",
                     response_string(server ? fleet_server_name(snapshot, server) : wait->name),
                     "address", response_string(wait->name), "reason",
                     response_string(wait->reason));
}

static json_t *describe_change(const struct snapshot *snapshot, const struct domain_report *report)
{
    enum step step = step_of(report);
    if (step == NONE)
        return json_null();
    const struct waits *waits = &report->status.waits;
    json_t *awaited = json_array();
    for (size_t i = 0; i < count_listed(waits); i++)
        if (!repeats(waits, i))
            json_array_append_new(awaited, describe_wait(snapshot, &waits->list[i]));
    if (report->status.silent_leader[0])
        json_array_append_new(
            awaited,
            json_pack("{s:o, s:s}", "proxy", response_string(report->status.silent_leader),
                      "reason", "has stopped leading it: another takes over within a few leases"));
    return json_pack("{s:s, s:b, s:o, s:o, s:I}", "step", step_names[step], "in_force",
                     report->is_in_force, "leader", response_name(report->status.leader),
                     "waiting_for", awaited, "waiting_for_more",
                     (json_int_t)(waits->count - count_listed(waits)));
}

static uint64_t time_without_lease(const struct daemon_status *status, const struct lease *lease)
{
    uint64_t until = MAX(lease->until[0], lease->until[1]);
    if (until)
        return clock_now() > until ? clock_now() - until : 0;
    time_t seconds = time(NULL) - MAX(status->started_at, status->reloads.last_at) - 1;
    return seconds > 0 ? (uint64_t)seconds * SECOND : 0;
}

static const char *refusal_of(const struct daemon_status *status, const struct pool *pool,
                              const struct domain_report *report)
{
    if (report->status.refusal[0])
        return report->status.refusal;
    if (time_without_lease(status, pool->lease) > LEASES_OF_GRACE * pool->config->lease + SECOND)
        return "it has no lease, since it cannot read or store the map on the pool's servers";
    return NULL;
}

/* What was said before an upgrade holds until this program has news, or has had time for some. */
static void inherit_waits(json_t *facts, const struct pool *pool,
                          const struct domain_report *report)
{
    const json_t *earlier = json_object_get(inherited.by_pool, pool->config->name);
    if (!earlier)
        return;
    if (clock_now() >= inherited.since + LEASES_OF_GRACE * pool->config->lease ||
        report->status.waits.count > 0 || report->status.awaited_by[0]) {
        json_object_del(inherited.by_pool, pool->config->name);
    } else if (flag_in(earlier, "file_differs") == !report->is_in_force) {
        json_object_set(facts, "file_differs", json_object_get(earlier, "file_differs"));
        json_object_set(facts, "awaited_by", json_object_get(earlier, "awaited_by"));
        json_t *change = json_object_get(earlier, "change");
        if (json_array_size(json_object_get(change, "waiting_for")) > 0)
            json_object_set(facts, "change", change);
    }
}

static json_t *describe_domain(const struct daemon_status *status, const struct pool *pool)
{
    struct domain_report report = maps_report(status->snapshot, pool);
    json_t *facts = allocated(
        json_pack("{s:o, s:b, s:o, s:o}", "change", describe_change(status->snapshot, &report),
                  "file_differs", report.status.file_differs && !report.is_in_force, "awaited_by",
                  response_name(report.status.awaited_by), "refusal",
                  response_string(refusal_of(status, pool, &report))));
    inherit_waits(facts, pool, &report);
    return facts;
}

/* The first pool that has the same map. A report takes time, so it is made once for each map. */
static const struct pool *first_of_domain(const struct layout *layout, const struct pool *pool)
{
    const struct pool *first = layout->pools;
    while (first->lease != pool->lease)
        first++;
    return first;
}

json_t *map_status_describe(const struct daemon_status *status)
{
    const struct layout *layout = status->snapshot->layout;
    json_t *pools = allocated(json_array());
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool *first = first_of_domain(layout, &layout->pools[i]);
        json_array_append_new(pools, first->index == i
                                         ? describe_domain(status, first)
                                         : json_incref(json_array_get(pools, first->index)));
    }
    return pools;
}

char *map_status_save(const struct daemon_status *status)
{
    json_t *pools = map_status_describe(status);
    json_t *by_pool = allocated(json_object());
    for (size_t i = 0; i < json_array_size(pools); i++)
        json_object_set(by_pool, status->snapshot->layout->pools[i].config->name,
                        json_array_get(pools, i));
    json_decref(pools);
    return json_to_text(by_pool);
}

void map_status_restore(const char *text)
{
    inherited.by_pool = json_loads(text, 0, NULL);
    inherited.since = clock_now();
}

static double number_of_step(const char *name)
{
    for (size_t step = 0; name && step < ARRAY_LENGTH(step_names); step++)
        if (strcmp(name, step_names[step]) == 0)
            return (double)step;
    return NONE;
}

static void add_pool(struct exposition *out, const char *pool, const json_t *facts)
{
    const json_t *change = json_object_get(facts, "change");
    const struct sample rows[] = {
        {"change_step", number_of_step(text_in(change, "step")),
         "0 none, 1 proposed, 2 cleaning, 3 learning, 4 switching, 5 moving, 6 deleting."},
        {"pool_file_differs", flag_in(facts, "file_differs"),
         "1 while this proxy's file differs from the map, which it routes by."},
        {"pool_refused", text_in(facts, "refusal") != NULL,
         "1 while this proxy cannot serve the pool, for want of its map."},
    };
    exposition_label(out, "pool", pool, NULL);
    exposition_add(out, rows, ARRAY_LENGTH(rows));
    FOR_EACH_ELEMENT (wait, json_object_get(change, "waiting_for")) {
        const char *kind = text_in(wait, "proxy") ? "proxy" : "server";
        exposition_label(out, "pool", pool, "kind", kind, "name", text_in(wait, kind), "reason",
                         text_in(wait, "reason"), NULL);
        exposition_add_one(out, "change_waiting_for", 1,
                           "Always 1; the labels say what a change waits for, and why.");
    }
}

void map_status_add_metrics(struct exposition *out, const struct daemon_status *status)
{
    json_t *pools = map_status_describe(status);
    for (size_t i = 0; i < json_array_size(pools); i++)
        add_pool(out, status->snapshot->layout->pools[i].config->name, json_array_get(pools, i));
    json_decref(pools);
}

void map_status_log_difference(const struct snapshot *snapshot)
{
    static bool has_warned;
    const struct layout *layout = snapshot->layout;
    bool differs = false;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        if (first_of_domain(layout, pool) != pool)
            continue;
        struct domain_report report = maps_report(snapshot, pool);
        differs |= report.status.file_differs;
        if (has_warned || !report.status.file_differs || !waits_for_a_proxy(&report.status.waits))
            continue;
        has_warned = true;
        log_warning("this proxy's file differs from the map of pool %s, which it routes by: give "
                    "every proxy the same file",
                    pool->config->name);
    }
    has_warned &= differs;
}
