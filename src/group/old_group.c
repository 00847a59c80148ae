#include "group/old_group.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "map/maps.h"
#include "map/naming.h"
#include "state/old_release.h"

#define DEFAULT_HANDOVER_MS 600000

static json_t *done; /* the watermarks and the keys that have been acted on, as an object's keys */
static json_t *untold; /* from old_group_unpack(), by address */

static json_t *placement_named(const json_t *value, const json_t *id)
{
    return json_object_get(json_object_get(value, "placements"), json_string_value(id));
}

/* A new reference. That release had no leases. */
static json_t *convert(const json_t *placement, const struct config *own)
{
    json_t *copy = json_deep_copy(placement);
    FOR_EACH_ELEMENT (pool, copy) {
        const struct pool_config *settings = config_pool_named(own, naming_name(pool));
        put_count(pool, "lease_ms", (settings ? settings : own->pools)->lease / MILLISECOND);
    }
    json_t *pools = placement_without_mirrors(copy, own);
    json_decref(copy);
    return pools;
}

static bool is_at(const json_t *value, enum map_stage stage)
{
    return strcmp(words_in(value, "stage"), map_stage_names[stage]) == 0;
}

json_t *old_group_current(const json_t *value)
{
    return placement_named(value, json_object_get(value, "current"));
}

json_t *old_group_goal(const json_t *value, const struct config *own)
{
    json_t *goal = placement_named(value, json_object_get(value, "wanted"));
    if (!goal && is_at(value, MAP_LEARNING))
        goal = placement_named(value, json_array_get(json_object_get(value, "others"), 0));
    return convert(goal ? goal : old_group_current(value), own);
}

static bool names_placements(const json_t *value, const json_t *ids, size_t limit)
{
    FOR_EACH_ELEMENT (id, ids)
        if (!placement_named(value, id))
            return false;
    return json_is_array(ids) && json_array_size(ids) <= limit;
}

const char *old_group_check(json_t *value)
{
    const char *id;
    json_t *placement;
    json_object_foreach (json_object_get(value, "placements"), id, placement)
        if (placement_check(placement))
            return placement_check(placement);
    bool has_all = old_group_current(value) &&
                   names_placements(value, json_object_get(value, "others"), MAP_OTHERS_MAX);
    FOR_EACH_ELEMENT (mark, json_object_get(value, "marks"))
        has_all &= names_placements(value, json_object_get(mark, "kept"), MAP_OTHERS_MAX + 1);
    return has_all ? NULL : "it names a placement that it lacks";
}

/* `sweep` and `handover` were off unless the file set them. */
void old_group_file_ids(const json_t *pools, uint64_t ids[OLD_FILE_IDS])
{
    json_t *copy = json_deep_copy(pools);
    FOR_EACH_ELEMENT (pool, copy)
        json_object_del(pool, "lease_ms");
    ids[0] = placement_file_id(copy);
    FOR_EACH_ELEMENT (pool, copy)
        put(pool, "sweep", json_false());
    ids[1] = placement_file_id(copy);
    FOR_EACH_ELEMENT (pool, copy)
        if (integer_in(pool, "handover_ms") == DEFAULT_HANDOVER_MS)
            put_count(pool, "handover_ms", 0);
    ids[2] = placement_file_id(copy);
    json_decref(copy);
}

static void stop_reading_others(struct map *map)
{
    if (map->other_count > 0)
        map->stage = MAP_DELETING;
}

/* A change that is only being learnt begins again, once every member follows the map. */
void old_group_remember(const json_t *value, const struct config *own)
{
    json_t *placements = json_pack("[o]", convert(old_group_current(value), own));
    FOR_EACH_ELEMENT (id, json_object_get(value, "others"))
        json_array_append_new(placements, convert(placement_named(value, id), own));
    if (is_at(value, MAP_LEARNING) && flag_in(value, "untried"))
        json_array_remove(placements, 1);
    old_release_remember(placements, own, is_at(value, MAP_DELETING) ? stop_reading_others : NULL);
    json_decref(placements);
}

bool old_group_unpack(json_t *packed)
{
    untold = json_incref(packed);
    return json_is_object(packed);
}

static bool is_first_time(const char *name, json_int_t number)
{
    done = done ? done : json_object();
    char *key = xasprintf("%s %lld", name, number);
    bool is_first = !json_object_get(done, key);
    put(done, key, json_true());
    free(key);
    return is_first;
}

/* NULL for a server that no map has. */
static struct server *find_server(const struct snapshot *snapshot, const char *address)
{
    struct server *server = server_find_by_text(address);
    return server && snapshot_clients_use(snapshot, server) ? server : NULL;
}

/* A token that the leader had yet to get covers every item. */
static void hide_old_copies(const json_t *value, json_t *mark, const struct snapshot *snapshot)
{
    json_t *kept = json_array();
    const char *address;
    json_t *digits;
    json_object_foreach (json_object_get(mark, "tokens"), address, digits) {
        struct server *server = find_server(snapshot, address);
        if (!server || !is_first_time(address, integer_in(mark, "id")))
            continue;
        struct span text = {json_string_value(digits), json_string_length(digits)};
        uint64_t token;
        if (!text.start || !text_to_u64(text, &token))
            token = UINT64_MAX;
        if (json_array_size(kept) == 0)
            FOR_EACH_ELEMENT (id, json_object_get(mark, "kept"))
                json_array_append_new(
                    kept, json_pack("{s:o}", "pools",
                                    convert(placement_named(value, id), snapshot->layout->config)));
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
    if (ledger_withholds(source->ledger))
        for (struct server *server = NULL; (server = servers_next(server));)
            distrust(server);
}

/* The keys are FOLDER/ADDRESS/NAME. The address may have slashes, and the name has none. */
static void for_each_new_key(const struct snapshot *snapshot, const char *folder,
                             void (*act)(struct server *server))
{
    for (struct session_key key = {0}; session_next(folder, &key);) {
        const char *rest = key.name + strlen(folder);
        const char *slash = strrchr(rest, '/');
        char *address = allocated(strndup(rest, slash ? (size_t)(slash - rest) : 0));
        struct server *server = find_server(snapshot, address);
        if (server && is_first_time(key.name, key.revision))
            act(server);
        free(address);
    }
}

void old_group_take_over(const json_t *value, const struct snapshot *snapshot)
{
    const char *address;
    json_t *entry;
    json_object_foreach (untold, address, entry)
        if (flag_in(entry, "has_lost") && find_server(snapshot, address))
            distrust(find_server(snapshot, address));
    json_object_clear(untold);
    if (!value)
        return;
    if (is_first_time("trust", 0))
        FOR_EACH_ELEMENT (id, json_object_get(value, "others"))
            old_release_trust(placement_named(value, id));
    FOR_EACH_ELEMENT (mark, json_object_get(value, "marks"))
        hide_old_copies(value, mark, snapshot);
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

bool old_group_is_taken_over(const struct snapshot *snapshot)
{
    bool is_over = old_group_members().count == 0;
    for (size_t i = 0; is_over && i < snapshot->layout->pool_count; i++) {
        const struct pool *pool = &snapshot->layout->pools[i];
        is_over = pool->mirror_of || maps_report(snapshot, pool).has_lease;
    }
    for (size_t i = 0; is_over && i < snapshot->part_count; i++)
        is_over = is_told(&snapshot->parts[i]);
    return is_over;
}

struct group_waits old_group_members(void)
{
    struct group_waits waits = {0};
    for (struct member_key member = {0}; member_key_next(&member);)
        if (member.is_old && strcmp(member.name, session_state().name) != 0)
            group_waits_add(&waits, member.name, "it runs release 0.2.0: upgrade it");
    return waits;
}

void old_group_remove_a_key(void)
{
    static const char *const folders[] = {
        "seats/",   "batches/",        "debts/",           "lost/",
        "copiers/", "placement/owed/", "placement/helper/"};
    struct session_key key = {0};
    for (size_t i = 0; !key.name && i < ARRAY_LENGTH(folders); i++)
        if (session_next(folders[i], &key))
            session_swap(key.name, NULL, 0);
}

void old_group_stop(void)
{
    json_decref(done);
    json_decref(untold);
    done = untold = NULL;
}
