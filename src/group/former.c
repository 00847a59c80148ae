#include "group/former.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/session.h"
#include "map/maps.h"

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

/* A new array of the placements with these ids. */
static json_t *placements_named(const json_t *value, const json_t *ids)
{
    json_t *placements = allocated(json_array());
    for (size_t i = 0; i < json_array_size(ids); i++)
        json_array_append(placements, placement_named(value, json_array_get(ids, i)));
    return placements;
}

/* A change that is only being learnt begins again, once every member follows the map. */
void former_remember(const json_t *value, struct config *own)
{
    json_t *others = placements_named(value, json_object_get(value, "others"));
    if (is_at(value, MAP_LEARNING) && json_is_true(json_object_get(value, "untried")))
        json_array_remove(others, 0);
    (void)own; /* REMEMBER */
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

/* A token that the leader had yet to get covers every item. */
static void hide_old_copies(const json_t *value, json_t *mark, struct config *own)
{
    const char *address;
    json_t *digits;
    json_object_foreach (json_object_get(mark, "tokens"), address, digits) {
        struct server *server = server_find_by_text(address);
        json_int_t id = json_integer_value(json_object_get(mark, "id"));
        if (!server || !is_first_time(xasprintf("%lld %s", id, address)))
            continue;
        uint64_t token;
        if (!json_is_string(digits) ||
            !text_to_u64((struct span){json_string_value(digits), json_string_length(digits)},
                         &token))
            token = UINT64_MAX;
        json_t *kept = placements_named(value, json_object_get(mark, "kept"));
        (void)own; /* HIDE */
        json_decref(kept);
    }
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
static void for_each_new_key(const char *folder, void (*act)(struct server *server))
{
    json_t *keys = session_list(folder);
    const char *rest;
    json_t *unused;
    json_object_foreach (keys, rest, unused) {
        const char *slash = strrchr(rest, '/');
        char *address = allocated(strndup(rest, slash ? (size_t)(slash - rest) : 0));
        char *key = xasprintf("%s%s", folder, rest);
        struct server *server = server_find_by_text(address);
        if (server &&
            is_first_time(xasprintf("%s %lld", key, (long long)session_get(key).revision)))
            act(server);
        free(key);
        free(address);
    }
}

void former_take_over(const json_t *value, struct config *own)
{
    const char *address;
    json_t *unused;
    json_object_foreach (former.untold, address, unused)
        if (server_find_by_text(address))
            distrust(server_find_by_text(address));
    json_object_clear(former.untold);
    if (!value)
        return;
    const json_t *marks = json_object_get(value, "marks");
    for (size_t i = 0; i < json_array_size(marks); i++)
        hide_old_copies(value, json_array_get(marks, i), own);
    for_each_new_key("debts/", distrust);
    for_each_new_key("lost/", distrust);
    for_each_new_key("copiers/", distrust_all);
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
        if (pool->lease && !maps_report(snapshot, pool).has_lease)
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
