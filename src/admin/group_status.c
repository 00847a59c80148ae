#include "admin/group_status.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "group/group.h"

json_t *group_status_describe(void)
{
    return group_is_on() ? group_status() : json_null();
}

static double number_at(const json_t *status, const char *name)
{
    const json_t *value = json_object_get(status, name);
    if (json_is_array(value))
        return (double)json_array_size(value);
    return json_is_number(value) ? json_number_value(value)
                                 : json_is_true(value) || json_is_string(value);
}

void group_status_add_metrics(struct exposition *out)
{
    if (!group_is_on())
        return;
    json_t *status = group_status();
    const struct sample rows[] = {
        {"group_connected", number_at(status, "connected"), "1 while it is in touch with etcd."},
        {"group_members", number_at(status, "member_count"),
         "Members, as the leader counts them; 0 without a leader or etcd."},
        {"group_leader",
         json_equal(json_object_get(status, "leader"), json_object_get(status, "name")),
         "1 if this proxy leads the group."},
        {"group_change", number_at(status, "change"), "The number of the group's latest change."},
        {"group_proposal_waits", number_at(status, "proposal_waits"),
         "1 while a proposed change has not begun."},
        {"group_awaited_members", number_at(status, "waiting_for"),
         "Proxies that a change waits for, up to 20."},
        {"group_file_differs", number_at(status, "file_differs"),
         "1 if this proxy's file has another placement than the group."},
        {"group_placement_refused", number_at(status, "problem"),
         "1 if this proxy cannot read the placement in etcd, or its file lacks something for it."},
    };
    char *labels =
        exposition_labels("group", json_string_value(json_object_get(status, "group")), NULL);
    exposition_add(out, labels, rows, ARRAY_LENGTH(rows));
    free(labels);
    json_decref(status);
}
