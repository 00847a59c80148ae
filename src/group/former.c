#include "group/former.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/pools.h"
#include "group/session.h"
#include "map/maps.h"
#include "state/old_release.h"

#define DEFAULT_HANDOVER_MS 600000

static struct {
    json_t *done;   /* the watermarks and the keys that have been acted on, as an object's keys */
    json_t *untold; /* likewise, the addresses from former_unpack_debts() */
    struct attempt removal;
} former;

static json_t *placement_named(const json_t *value, const json_t *id)
{
    return json_is_string(id)
               ? json_object_get(json_object_get(value, "placements"), json_string_value(id))
               : NULL;
}

static bool is_at(const json_t *value, enum map_stage stage)
{
    const char *name = json_string_value(json_object_get(value, "stage"));
    return name && strcmp(name, map_stage_names[stage]) == 0;
}

json_t *former_current(const json_t *value)
{
    return placement_named(value, json_object_get(value, "current"));
}

json_t *former_goal(const json_t *value)
{
    json_t *goal = placement_named(value, json_object_get(value, "wanted"));
    if (!goal && is_at(value, MAP_LEARNING))
        goal = placement_named(value, json_array_get(json_object_get(value, "others"), 0));
    return goal ? goal : former_current(value);
}

static bool names_placements(const json_t *value, const json_t *ids, size_t limit)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (!placement_named(value, json_array_get(ids, i)))
            return false;
    return json_is_array(ids) && json_array_size(ids) <= limit;
}

const char *former_check(json_t *value)
{
    const char *id;
    json_t *placement;
    json_object_foreach (json_object_get(value, "placements"), id, placement) {
        const char *fault = placement_check(placement);
        if (fault)
            return fault;
    }
    const json_t *marks = json_object_get(value, "marks");
    bool has_all = former_current(value) &&
                   names_placements(value, json_object_get(value, "others"), MAP_OTHERS_MAX);
    for (size_t i = 0; i < json_array_size(marks); i++)
        has_all &= names_placements(value, json_object_get(json_array_get(marks, i), "kept"),
                                    MAP_OTHERS_MAX + 1);
    return has_all ? NULL : "it names a placement that it lacks";
}

/* `sweep` and `handover` were off unless the file set them. */
void former_file_ids(const json_t *pools, struct placement_id ids[FORMER_IDS])
{
    json_t *copy = json_deep_copy(pools);
    ids[0] = placement_file_id(copy);
    for (size_t i = 0; i < json_array_size(copy); i++)
        json_object_set_new(json_array_get(copy, i), "sweep", json_false());
    ids[1] = placement_file_id(copy);
    for (size_t i = 0; i < json_array_size(copy); i++) {
        json_t *handover = json_object_get(json_array_get(copy, i), "handover_ms");
        if (json_integer_value(handover) == DEFAULT_HANDOVER_MS)
            json_integer_set(handover, 0);
    }
    ids[2] = placement_file_id(copy);
    json_decref(copy);
}

static void stop_reading_others(struct map *map, void *context)
{
    (void)context;
    if (map->other_count > 0)
        map->stage = MAP_DELETING;
}

/* A change that is only being learnt begins again, once every member follows the map. */
void former_remember(const json_t *value, const struct config *own)
{
    const json_t *ids = json_object_get(value, "others");
    bool skips_next = is_at(value, MAP_LEARNING) && json_is_true(json_object_get(value, "untried"));
    json_t *current = pools_to_share(former_current(value), own);
    json_t *others = allocated(json_array());
    for (size_t i = skips_next; i < json_array_size(ids); i++)
        json_array_append_new(others,
                              pools_to_share(placement_named(value, json_array_get(ids, i)), own));
    old_release_remember(current, others, own,
                         is_at(value, MAP_DELETING) ? stop_reading_others : NULL, NULL);
    json_decref(current);
    json_decref(others);
}

/* Takes over `name`. */
static bool is_first_time(char *name)
{
    if (!former.done)
        former.done = allocated(json_object());
    bool is_first = !json_object_get(former.done, name);
    json_object_set_new_nocheck(former.done, name, json_true());
    free(name);
    return is_first;
}

/* NULL for a server that no map has. */
static struct server *find_server(const struct snapshot *snapshot, const char *address)
{
    struct server *server = server_find_by_text(address);
    return server && snapshot_clients_use(snapshot, server) ? server : NULL;
}

/* They have no map yet to show that they belong. */
static void trust_previous_owners(const json_t *value, const struct snapshot *snapshot)
{
    const json_t *ids = json_object_get(value, "others");
    json_t *addresses = allocated(json_object());
    for (size_t i = 0; i < json_array_size(ids); i++)
        placement_list_addresses(placement_named(value, json_array_get(ids, i)), addresses);
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (json_object_get(addresses, snapshot->servers[i]->address.text))
            snapshot->servers[i]->map.is_trusted = true;
    json_decref(addresses);
}

static json_t *describe_kept(const json_t *value, const json_t *ids, const struct config *own)
{
    json_t *kept = allocated(json_array());
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *pools = pools_to_share(placement_named(value, json_array_get(ids, i)), own);
        json_array_append_new(kept, json_pack("{s:o}", "pools", pools));
    }
    return kept;
}

/* A token that the leader had yet to get covers every item. */
static void hide_old_copies(const json_t *value, json_t *mark, const struct snapshot *snapshot)
{
    json_t *kept = NULL;
    const char *address;
    json_t *digits;
    json_object_foreach (json_object_get(mark, "tokens"), address, digits) {
        struct server *server = find_server(snapshot, address);
        json_int_t id = json_integer_value(json_object_get(mark, "id"));
        if (!server || !is_first_time(xasprintf("%lld %s", id, address)))
            continue;
        struct span text = {json_string_value(digits), json_string_length(digits)};
        uint64_t token;
        if (!text.start || !text_to_u64(text, &token))
            token = UINT64_MAX;
        if (!kept)
            kept = describe_kept(value, json_object_get(mark, "kept"), snapshot->layout->config);
        old_copies_add(server, token, kept);
    }
    json_decref(kept);
}

static void distrust(struct server *server)
{
    log_warning("server %s has missed writes under release 0.2.0, so it is cleaned of all keys",
                server->address.text);
    ledger_lose_track(server->ledger);
}

/* A member has copied items from it meanwhile, which may be stale and may be anywhere. */
static void distrust_all(struct server *source)
{
    if (!ledger_withholds(source->ledger))
        return;
    for (struct server *server = servers_next(NULL); server; server = servers_next(server))
        distrust(server);
}

/* Each key's rest is ADDRESS/NAME. The address may have slashes, and the name has none. */
static void for_each_new_key(const struct snapshot *snapshot, const char *folder,
                             void (*act)(struct server *server))
{
    json_t *keys = session_list(folder);
    const char *rest;
    json_t *unused;
    json_object_foreach (keys, rest, unused) {
        const char *slash = strrchr(rest, '/');
        char *address = allocated(strndup(rest, slash ? (size_t)(slash - rest) : 0));
        char *key = xasprintf("%s%s", folder, rest);
        struct server *server = find_server(snapshot, address);
        if (server &&
            is_first_time(xasprintf("%s %lld", key, (long long)session_get(key).revision)))
            act(server);
        free(key);
        free(address);
    }
}

void former_take_over(const json_t *value, const struct snapshot *snapshot)
{
    const char *address;
    json_t *unused;
    json_object_foreach (former.untold, address, unused)
        if (find_server(snapshot, address))
            distrust(find_server(snapshot, address));
    json_object_clear(former.untold);
    if (!value)
        return;
    if (is_first_time(xstrdup("trust")))
        trust_previous_owners(value, snapshot);
    const json_t *marks = json_object_get(value, "marks");
    for (size_t i = 0; i < json_array_size(marks); i++)
        hide_old_copies(value, json_array_get(marks, i), snapshot);
    for_each_new_key(snapshot, "debts/", distrust);
    for_each_new_key(snapshot, "lost/", distrust);
    for_each_new_key(snapshot, "copiers/", distrust_all);
}

/* Once a map has a server out, that server is cleaned even if this proxy ends. */
static bool is_told(const struct domain_part *part)
{
    struct map *map = maps_copy(part->domain);
    if (!map)
        return false;
    bool is_told = true;
    json_t *addresses = map_addresses(map);
    const char *address;
    json_t *unused;
    json_object_foreach (addresses, address, unused) {
        const struct server *server = server_find_by_text(address);
        is_told &= server && !ledger_has_untold_loss(server->ledger) &&
                   (!server->ledger->old_copies || map_outage(map, &server->address));
    }
    json_decref(addresses);
    map_free(map);
    return is_told;
}

bool former_is_taken_over(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct pool *pool = &snapshot->layout->pools[i];
        if (!pool->mirror_of && !maps_report(snapshot, pool).has_lease)
            return false;
    }
    for (size_t i = 0; i < snapshot->part_count; i++)
        if (!is_told(&snapshot->parts[i]))
            return false;
    return true;
}

bool former_unpack_debts(json_t *packed)
{
    former.untold = allocated(json_object());
    const char *address;
    json_t *debt;
    json_object_foreach (packed, address, debt)
        if (json_is_true(json_object_get(debt, "has_lost")))
            json_object_set_new(former.untold, address, json_true());
    return json_is_object(packed);
}

json_t *former_describe_members(void)
{
    json_t *described = allocated(json_array());
    json_t *members = session_list("members/");
    const char *name;
    json_t *member;
    json_object_foreach (members, name, member)
        if (json_integer_value(json_object_get(member, "format")) == FORMER_FORMAT &&
            strcmp(name, session_name()) != 0)
            json_array_append_new(described, json_pack("{s:s, s:s}", "name", name, "cause",
                                                       "it runs release 0.2.0: upgrade it"));
    return described;
}

bool former_has_members(void)
{
    json_t *members = former_describe_members();
    bool has_members = json_array_size(members) > 0;
    json_decref(members);
    return has_members;
}

void former_remove_keys(void)
{
    static const char *const folders[] = {
        "seats/",   "batches/",        "debts/",           "lost/",
        "copiers/", "placement/owed/", "placement/helper/"};
    for (size_t i = 0; i < ARRAY_LENGTH(folders) && attempt_is_due(&former.removal); i++) {
        const char *rest = json_object_iter_key(json_object_iter(session_list(folders[i])));
        if (!rest)
            continue;
        char *key = xasprintf("%s%s", folders[i], rest);
        session_swap(key, NULL, 0, &former.removal);
        free(key);
    }
}

void former_stop(void)
{
    json_decref(former.done);
    json_decref(former.untold);
    memset(&former, 0, sizeof former);
}
