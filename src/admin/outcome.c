#include "admin/outcome.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "admin/fleet.h"
#include "admin/map_status.h"
#include "admin/pending.h"
#include "admin/problems.h"
#include "admin/response.h"
#include "base/alloc.h"
#include "base/timer.h"
#include "group/group.h"
#include "map/maps.h"
#include "placement/fingerprint.h"

#define POLL_INTERVAL (20 * MILLISECOND)
#define PATIENCE_MIN (5 * SECOND)
enum { PATIENCE_LEASES = 5 };

struct outcome {
    struct pending *pending;
    const struct daemon_status *status;
    struct event *poll;
    json_t *body;
    uint64_t deadline;
    uint64_t reloads; /* that had been applied, with this one */
    uint64_t digest;  /* of the placement that it asks for */
    bool awaits_maps;
    LIST_ENTRY(outcome) entry;
};

static LIST_HEAD(, outcome) outcomes = LIST_HEAD_INITIALIZER(outcomes);

/* Takes over `errors`, which may be NULL. */
static void answer(struct outcome *outcome, int code, json_t *errors)
{
    struct evhttp_request *request = pending_end(outcome->pending);
    if (errors)
        json_object_set_new(outcome->body, "errors", errors);
    if (request)
        response_send_json(request, code, outcome->body);
    else
        json_decref(outcome->body);
    LIST_REMOVE(outcome, entry);
    event_free(outcome->poll);
    free(outcome);
}

static json_t *describe_lines(char *const *lines, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, response_string(lines[i]));
    return array;
}

static const char *text_at(const json_t *object, const char *name, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : otherwise;
}

/* Pools that share a map say the same. Takes over `value`. */
static void append_once(json_t *array, json_t *value)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_equal(json_array_get(array, i), value)) {
            json_decref(value);
            return;
        }
    }
    json_array_append_new(array, value);
}

static void explain_pool(json_t *lines, json_t *awaited, const json_t *pool)
{
    const json_t *change = json_object_get(pool, "change");
    if (text_at(pool, "refusal", NULL))
        append_once(lines,
                    json_sprintf("this proxy cannot serve: %s", text_at(pool, "refusal", "")));
    if (!json_is_false(json_object_get(change, "in_force")))
        return;
    append_once(lines, json_sprintf("the change is at the step `%s`", text_at(change, "step", "")));
    size_t index;
    json_t *wait;
    json_array_foreach (json_object_get(change, "waiting_for"), index, wait) {
        char *phrase = problems_phrase_wait(wait);
        append_once(lines, json_sprintf("waiting for %s", phrase));
        append_once(awaited, json_incref(wait));
        free(phrase);
    }
}

static void give_up(struct outcome *outcome)
{
    json_t *lines =
        json_pack("[s]", "the file is loaded, but its change is not in force yet; the "
                         "proxy goes on trying, and `mcring status` shows how far it is");
    const json_t *group = json_object_get(outcome->body, "group");
    if (json_is_false(json_object_get(group, "connected")))
        json_array_append_new(
            lines, json_sprintf("waiting for etcd: %s", text_at(group, "etcd_error", "no answer")));
    if (text_at(group, "problem", NULL))
        json_array_append_new(lines,
                              json_sprintf("on this proxy: %s", text_at(group, "problem", "")));
    json_t *awaited = json_array();
    json_t *pools = map_status_describe(outcome->status);
    for (size_t i = 0; i < json_array_size(pools); i++)
        explain_pool(lines, awaited, json_array_get(pools, i));
    json_decref(pools);
    json_object_set_new(outcome->body, "waiting_for", awaited);
    answer(outcome, HTTP_GATEWAY_TIMEOUT, lines);
}

static uint64_t digest_of(const struct layout *layout)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < layout->pool_count; i++)
        digest += layout_pool_fingerprint(layout, &layout->pools[i]);
    return digest;
}

/* Until a map has been read, nobody knows whether it has this placement. */
static bool is_in_force(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct pool *pool = &snapshot->layout->pools[i];
        if (!pool->mirror_of && pool->term == 0 && fleet_live_owners(pool) > 0)
            return false;
    }
    return maps_are_in_force(snapshot);
}

static void await_maps(struct outcome *outcome)
{
    const struct daemon_status *status = outcome->status;
    outcome->awaits_maps = true;
    if (status->reloads_applied > outcome->reloads &&
        digest_of(status->snapshot->wanted) != outcome->digest)
        answer(outcome, HTTP_CONFLICT,
               json_pack("[s]", "a later reload has replaced this file's placement"));
    else if (is_in_force(status->snapshot))
        answer(outcome, HTTP_OK, NULL);
    else if (status->draining || clock_refresh() >= outcome->deadline)
        give_up(outcome);
    else
        timer_set(outcome->poll, POLL_INTERVAL);
}

static void on_poll(evutil_socket_t fd, short events, void *outcome)
{
    (void)fd, (void)events;
    await_maps(outcome);
}

static void on_group_outcome(json_t *group, void *context)
{
    struct outcome *outcome = context;
    const char *verdict = text_at(group, "outcome", "waiting");
    json_object_set(outcome->body, "group", group);
    if (pending_is_abandoned(outcome->pending))
        answer(outcome, HTTP_SERVUNAVAIL, NULL);
    else if (strcmp(verdict, "file_differs") == 0)
        answer(outcome, HTTP_CONFLICT,
               json_pack("[s]", "this proxy's file differs from the group's placement, which "
                                "stays. To change the group from here, bring the file up to date, "
                                "reload, and then edit it"));
    else if (strcmp(verdict, "waiting") == 0)
        give_up(outcome);
    else
        await_maps(outcome);
}

struct outcome *outcome_new(struct gate *gate, struct evhttp_request *request,
                            const struct daemon_status *status)
{
    struct event_base *base = evhttp_connection_get_base(evhttp_request_get_connection(request));
    struct outcome *outcome = xmalloc(sizeof *outcome);
    *outcome = (struct outcome){.pending = pending_new(gate, request),
                                .status = status,
                                .poll = allocated(evtimer_new(base, on_poll, outcome))};
    LIST_INSERT_HEAD(&outcomes, outcome, entry);
    return outcome;
}

static uint64_t patience_for(const struct layout *layout)
{
    uint64_t patience = PATIENCE_MIN;
    for (size_t i = 0; i < layout->pool_count; i++)
        patience = MAX(patience, PATIENCE_LEASES * layout->pools[i].config->lease);
    return patience;
}

void outcome_report(const struct plan *plan, const struct config_report *report, void *context)
{
    struct outcome *outcome = context;
    outcome->body = plan ? plan_to_json(plan) : json_object();
    json_object_set_new(outcome->body, "warnings",
                        describe_lines(report->warnings, report->warning_count));
    if (!plan || pending_is_abandoned(outcome->pending)) {
        answer(outcome, HTTP_UNPROCESSABLE, describe_lines(report->errors, report->error_count));
        return;
    }
    const struct layout *wanted = outcome->status->snapshot->wanted;
    outcome->deadline = clock_refresh() + patience_for(wanted);
    outcome->reloads = outcome->status->reloads_applied;
    outcome->digest = digest_of(wanted);
    if (group_is_on())
        group_await_outcome(on_group_outcome, outcome);
    else
        await_maps(outcome);
}

void outcomes_collect(void)
{
    for (struct outcome *outcome = LIST_FIRST(&outcomes), *next; outcome; outcome = next) {
        next = LIST_NEXT(outcome, entry);
        if (outcome->awaits_maps && pending_is_abandoned(outcome->pending))
            answer(outcome, HTTP_SERVUNAVAIL, NULL);
    }
}
