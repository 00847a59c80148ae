#include "admin/outcome.h"

#include <stdlib.h>
#include <string.h>

#include "admin/pending.h"
#include "admin/response.h"
#include "base/alloc.h"
#include "group/group.h"

/* A reload that has gone well here, and waits for the group. */
struct proposal {
    struct pending *pending;
    json_t *body;
};

static void answer(struct pending *pending, int code, json_t *body)
{
    struct evhttp_request *request = pending_end(pending);
    if (request)
        response_send_json(request, code, body);
    else
        json_decref(body);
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

static json_t *explain_wait(const json_t *group)
{
    json_t *lines = json_pack("[s]", "the file is loaded, but the group has not changed yet; "
                                     "it goes on trying, and GET /group shows how far it is");
    if (!json_is_true(json_object_get(group, "connected")))
        json_array_append_new(
            lines, json_sprintf("waiting for etcd: %s", text_at(group, "etcd_error", "no answer")));
    if (text_at(group, "problem", NULL))
        json_array_append_new(lines,
                              json_sprintf("on this proxy: %s", text_at(group, "problem", "")));
    const json_t *awaited = json_object_get(group, "waiting_for");
    for (size_t i = 0; i < json_array_size(awaited); i++) {
        const json_t *member = json_array_get(awaited, i);
        json_array_append_new(lines,
                              json_sprintf("waiting for %s: %s", text_at(member, "name", "?"),
                                           text_at(member, "cause", "?")));
    }
    return lines;
}

static json_t *explain_difference(void)
{
    return json_pack("[s]", "this proxy's file differs from the group's placement, which stays. To "
                            "change the group from here, bring the file up to date, reload, and "
                            "then edit it");
}

static void on_group_outcome(json_t *group, void *context)
{
    struct proposal *proposal = context;
    const char *outcome = text_at(group, "outcome", "waiting");
    int code = HTTP_OK;
    if (strcmp(outcome, "file_differs") == 0) {
        code = HTTP_CONFLICT;
        json_object_set_new(proposal->body, "errors", explain_difference());
    } else if (strcmp(outcome, "applied") != 0) {
        code = HTTP_GATEWAY_TIMEOUT;
        json_object_set_new(proposal->body, "errors", explain_wait(group));
    }
    json_object_set(proposal->body, "group", group);
    answer(proposal->pending, code, proposal->body);
    free(proposal);
}

void outcome_report(const struct plan *plan, const struct config_report *report, void *pending)
{
    json_t *body = plan ? plan_to_json(plan) : json_object();
    json_object_set_new(body, "warnings", describe_lines(report->warnings, report->warning_count));
    if (!plan) {
        json_object_set_new(body, "errors", describe_lines(report->errors, report->error_count));
        answer(pending, HTTP_UNPROCESSABLE, body);
    } else if (!group_is_on()) {
        answer(pending, HTTP_OK, body);
    } else {
        struct proposal *proposal = xmalloc(sizeof *proposal);
        *proposal = (struct proposal){pending, body};
        group_await_outcome(on_group_outcome, proposal);
    }
}
