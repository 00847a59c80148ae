#include "admin/departures.h"

#include "admin/fleet.h"
#include "admin/response.h"

static json_t *names_by_pool; /* for each pool, an object with the servers' names by address */

void departures_note(const struct snapshot *before, const struct snapshot *after)
{
    if (!names_by_pool)
        names_by_pool = allocated(json_object());
    for (size_t i = 0; i < before->layout->pool_count; i++) {
        const char *name = before->layout->pools[i].config->name;
        const struct handover *handover = &before->handovers[i];
        const struct pool *pool = layout_pool_named(after->layout, name);
        if (!pool)
            json_object_del(names_by_pool, name);
        if (!pool || !handover->progress || after->handovers[pool->index].progress)
            continue;
        json_t *names = allocated(json_object());
        for (size_t j = 0; j < handover->server_count; j++)
            if (!snapshot_has_node(before, handover->servers[j]))
                put(names, handover->servers[j]->address.text,
                    response_string(fleet_server_name(before, handover->servers[j])));
        put(names_by_pool, name, names);
    }
}

json_t *departures_describe(const struct snapshot *snapshot, const struct pool *pool)
{
    json_t *servers = allocated(json_array());
    json_t *names = json_object_get(names_by_pool, pool->config->name);
    const char *address;
    json_t *name;
    json_object_foreach (names, address, name) {
        const struct server *server = server_find_by_text(address);
        if (!server || !snapshot_server(snapshot, server->id))
            json_array_append_new(servers, json_pack("{s:O, s:s, s:b}", "name", name, "address",
                                                     address, "safe_to_switch_off", true));
    }
    return servers;
}

char *departures_save(void)
{
    return names_by_pool ? json_to_text(json_incref(names_by_pool)) : NULL;
}

void departures_restore(const char *text)
{
    json_decref(names_by_pool);
    names_by_pool = json_loads(text, 0, NULL);
}
