#include "group/arrival.h"

#include <stdio.h>

#include "base/json.h"
#include "map/maps.h"

json_t *arrival_of(const struct snapshot *snapshot)
{
    json_t *arrival = json_object();
    for (size_t i = 0; i < snapshot->part_count; i++) {
        struct map *map = maps_copy(snapshot->parts[i].domain);
        char lineage[sizeof "ffffffff"];
        snprintf(lineage, sizeof lineage, "%08x", map->lineage);
        put(arrival, lineage,
            json_pack("{s:I, s:I}", "step", (json_int_t)map->step, "file",
                      (json_int_t)map->current.file_id));
        map_free(map);
    }
    return arrival;
}

/* A map of another lineage proves nothing: the first proxy on empty servers makes one alone. */
bool arrival_is_left_for(const struct agreement *agreement, const struct snapshot *snapshot,
                         const json_t *pools)
{
    bool is_left = false;
    uint64_t file_id = 0; /* a sum over the pools, and so over the maps */
    json_t *present = arrival_of(snapshot);
    const char *lineage;
    json_t *now;
    json_object_foreach (present, lineage, now) {
        const json_t *then = json_object_get(agreement->arrival, lineage);
        is_left |= then && integer_in(now, "step") > integer_in(then, "step") &&
                   integer_in(now, "file") != integer_in(then, "file");
        file_id += (uint64_t)integer_in(now, "file");
    }
    json_decref(present);
    return is_left && file_id == placement_routing_id(pools, false);
}
