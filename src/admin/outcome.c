/* POST /reload, which is answered once its change is in force. */
#include <stdlib.h>
#include <sys/param.h>

#include "admin/fleet.h"
#include "admin/group_status.h"
#include "admin/guard.h"
#include "admin/map_status.h"
#include "admin/pending.h"
#include "admin/problems.h"
#include "admin/routes.h"
#include "base/log.h"
#include "config/values.h"
#include "group/group.h"
#include "map/maps.h"
#include "placement/fingerprint.h"

#define PATIENCE_MIN (5 * SECOND)
enum { PATIENCE_LEASES = 5 };

/* The request and the reload share it, and the one that ends last frees it. */
struct outcome {
    const struct daemon_status *status;
    bool is_abandoned; /* by the request */
    json_t *body;      /* NULL until the reload has ended */
    uint64_t deadline;
    uint64_t reloads; /* that had been applied, with this one */
    uint64_t digest;  /* of the placement that it asks for */
};

static json_t *describe_lines(char *const *lines, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, response_string(lines[i]));
    return array;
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
    if (text_in(pool, "refusal"))
        append_once(lines, json_sprintf("this proxy cannot serve: %s", text_in(pool, "refusal")));
    if (!json_is_false(json_object_get(change, "in_force")))
        return;
    append_once(lines, json_sprintf("the change is at the step `%s`", text_in(change, "step")));
    FOR_EACH_ELEMENT (wait, json_object_get(change, "waiting_for")) {
        char *phrase = problems_phrase_wait(wait);
        append_once(lines, json_sprintf("waiting for %s", phrase));
        append_once(awaited, json_incref(wait));
        free(phrase);
    }
}

static void explain_wait(json_t *body, const struct daemon_status *status)
{
    json_t *lines =
        json_pack("[s]", "the file is loaded, but its change is not in force yet; the "
                         "proxy goes on trying, and `mcring status` shows how far it is");
    const json_t *group = json_object_get(body, "group");
    if (text_in(group, "etcd_error"))
        json_array_append_new(lines,
                              json_sprintf("waiting for etcd: %s", text_in(group, "etcd_error")));
    if (text_in(group, "problem"))
        json_array_append_new(lines, json_sprintf("on this proxy: %s", text_in(group, "problem")));
    json_t *awaited = json_array();
    json_t *pools = map_status_describe(status);
    FOR_EACH_ELEMENT (pool, pools)
        explain_pool(lines, awaited, pool);
    json_decref(pools);
    put(body, "waiting_for", awaited);
    put(body, "errors", lines);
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

/* Completes the body, and returns the status; or returns 0 to wait. */
static int judge(const struct outcome *outcome, bool is_last_call)
{
    static const char *const verdicts[] = {[GROUP_WAITING] = "waiting",
                                           [GROUP_APPLIED] = "applied",
                                           [GROUP_FILE_DIFFERS] = "file_differs"};
    const struct daemon_status *status = outcome->status;
    if (json_object_get(outcome->body, "errors"))
        return HTTP_UNPROCESSABLE;
    enum group_outcome verdict = group_is_on() ? group_outcome() : GROUP_APPLIED;
    const char *conflict = NULL;
    if (verdict == GROUP_FILE_DIFFERS)
        conflict =
            "this proxy's file differs from the group's placement, which stays. To change the "
            "group from here, bring the file up to date, reload, and then edit it";
    else if (verdict == GROUP_APPLIED && status->reloads.applied > outcome->reloads &&
             digest_of(status->snapshot->wanted) != outcome->digest)
        conflict = "a later reload has replaced this file's placement";
    bool is_done = conflict || (verdict == GROUP_APPLIED && is_in_force(status->snapshot));
    if (!is_done && !is_last_call && !status->draining && clock_now() < outcome->deadline)
        return 0;
    if (group_is_on()) {
        put(outcome->body, "group", group_status_describe());
        put(json_object_get(outcome->body, "group"), "outcome", json_string(verdicts[verdict]));
    }
    if (conflict)
        put(outcome->body, "errors", json_pack("[s]", conflict));
    if (!is_done)
        explain_wait(outcome->body, status);
    return conflict ? HTTP_CONFLICT : is_done ? HTTP_OK : HTTP_GATEWAY_TIMEOUT;
}

static bool poll_outcome(struct evhttp_request *request, void *context, const char *cause)
{
    struct outcome *outcome = context;
    int code = outcome->body ? judge(outcome, cause != NULL) : 0;
    if (code) {
        response_send_json(request, code, outcome->body);
        free(outcome);
    } else if (cause) {
        response_send_error(request, HTTP_SERVUNAVAIL, cause);
        outcome->is_abandoned = true;
    }
    return code || cause;
}

static void on_reloaded(const struct plan *plan, const struct config_report *report, void *context)
{
    struct outcome *outcome = context;
    if (outcome->is_abandoned) {
        free(outcome);
        return;
    }
    outcome->body = plan ? plan_to_json(plan) : json_object();
    put(outcome->body, "warnings", describe_lines(report->warnings, report->warning_count));
    if (!plan)
        put(outcome->body, "errors", describe_lines(report->errors, report->error_count));
    const struct layout *wanted = outcome->status->snapshot->wanted;
    uint64_t patience = PATIENCE_MIN;
    for (size_t i = 0; i < wanted->pool_count; i++)
        patience = MAX(patience, PATIENCE_LEASES * wanted->pools[i].config->lease);
    outcome->deadline = clock_refresh() + patience;
    outcome->reloads = outcome->status->reloads.applied;
    outcome->digest = digest_of(wanted);
}

void outcome_serve_reload(struct evhttp_request *request, const struct admin *admin)
{
    bool force = false;
    size_t length = 0;
    char *text = query_value(request, "force", &length);
    bool is_good = !text || (strlen(text) == length && !value_boolean(text, &force));
    free(text);
    if (!is_good) {
        response_send_error(request, HTTP_BADREQUEST, "force is yes or no: /reload?force=yes");
        return;
    }
    char caller[PEER_NAME_SIZE];
    guard_name_caller(request, caller);
    log_info("reload asked for by %s on the admin port%s", caller, force ? ", with force" : "");
    struct outcome *outcome = xmalloc(sizeof *outcome);
    *outcome = (struct outcome){.status = admin->status};
    pending_start(admin->gate, request, PENDING_ANSWER, poll_outcome, outcome);
    admin->reload(&(struct reload_terms){force, on_reloaded}, outcome);
}
