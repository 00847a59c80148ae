#include "admin/group_status.h"

#include <stdlib.h>

#include "admin/pending.h"
#include "admin/routes.h"
#include "base/clock.h"
#include "group/group.h"
#include "map/domain.h"

#define MEMBERS_PATIENCE (2 * SECOND)

json_t *group_status_describe(void)
{
    if (!group_is_on())
        return json_null();
    struct group_status status = group_status();
    return json_pack(
        "{s:o, s:s, s:b, s:o, s:s?, s:I, s:I, s:s, s:b, s:o, s:b, s:o}", "group",
        response_string(identity.group), "name", status.name, "connected", !status.etcd_error,
        "etcd_error", response_string(status.etcd_error), "leader", status.leader, "member_count",
        status.member_count, "change", status.change, "stage", map_stage_names[status.stage],
        "proposal_waits", status.proposal_waits, "waiting_for", group_waits_write(&status.waits),
        "file_differs", status.file_differs, "problem", response_string(status.problem));
}

static bool poll_members(struct evhttp_request *request, void *context, const char *cause)
{
    uint64_t *asked_at = context;
    json_t *members = session_state().is_current ? session_read_members(*asked_at) : NULL;
    if (!members && !cause && session_state().is_current &&
        clock_now() < *asked_at + MEMBERS_PATIENCE)
        return false;
    json_t *body = group_status_describe();
    put(body, "members", members ? json_incref(members) : json_array());
    response_send_json(request, HTTP_OK, body);
    free(asked_at);
    return true;
}

void group_status_serve(struct evhttp_request *request, const struct admin *admin)
{
    if (!group_is_on()) {
        response_send_error(request, HTTP_NOTFOUND,
                            "this proxy is in no group: it was started without `etcd`");
        return;
    }
    uint64_t *asked_at = xmalloc(sizeof *asked_at);
    *asked_at = clock_now();
    pending_start(admin->gate, request, PENDING_ANSWER, poll_members, asked_at);
}

void group_status_add_metrics(struct exposition *out)
{
    if (!group_is_on())
        return;
    struct group_status status = group_status();
    const struct sample rows[] = {
        {"group_connected", !status.etcd_error, "1 while it is in touch with etcd."},
        {"group_members", (double)status.member_count,
         "Members, as the leader counts them; 0 without a leader or etcd."},
        {"group_leader", status.leader && strcmp(status.leader, status.name) == 0,
         "1 if this proxy leads the group."},
        {"group_change", (double)status.change, "The number of the group's latest change."},
        {"group_proposal_waits", status.proposal_waits, "1 while a proposed change has not begun."},
        {"group_awaited_members", (double)status.waits.count,
         "Proxies that a change waits for, up to 20."},
        {"group_file_differs", status.file_differs,
         "1 if this proxy's file has another placement than the group."},
        {"group_placement_refused", status.problem != NULL,
         "1 if this proxy cannot read the placement in etcd, or its file lacks something for it."},
    };
    exposition_label(out, "group", identity.group, NULL);
    exposition_add(out, rows, ARRAY_LENGTH(rows));
}
