/* A map's stored form. A later release has to read it, or raise MAP_FORMAT. */
#include <stdlib.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "map/map.h"

/* Each step stores a map twice on every server, which adds up in a large pool. */
enum { PLAIN_MAX = 8 << 10, TEXT_MAX = 32 << 20 };

#define LEASE_MAX (3600 * SECOND)
#define EPOCH_MAX (INT64_C(1) << 53)

static json_t *write_outage(const struct outage *outage)
{
    json_t *debtors = json_array();
    for (size_t i = 0; i < outage->debtor_count; i++)
        json_array_append_new(debtors, json_integer(outage->debtors[i]));
    return json_pack("{s:s, s:I, s:b, s:b, s:b, s:o, s:I}", "server", outage->server.text, "id",
                     (json_int_t)outage->id, "joining", outage->is_joining, "repaying",
                     outage->is_repaying, "missed_flush", outage->missed_flush, "debtors", debtors,
                     "confirmed", (json_int_t)outage->confirmed);
}

static json_t *write_fills(const struct map *map)
{
    json_t *fills = json_object();
    for (const struct fill *fill = map->fills; fill != map->fills + map->fill_count; fill++)
        json_object_set_new(fills, fill->server.text, json_integer(fill->boot));
    return fills;
}

static json_t *write_flushes(const struct map *map)
{
    json_t *flushes = json_array();
    for (size_t i = 0; i < map->flush_count; i++) {
        const struct delayed_flush *flush = &map->flushes[i];
        json_array_append_new(flushes, json_pack("[IIII]", (json_int_t)flush->space,
                                                 (json_int_t)flush->server, (json_int_t)flush->id,
                                                 (json_int_t)flush->seconds));
    }
    return flushes;
}

static json_t *write_ancestors(const struct map *map)
{
    json_t *ancestors = json_array();
    for (size_t i = 0; i < MAP_ANCESTORS_MAX && map->ancestors[i]; i++)
        json_array_append_new(ancestors, json_integer(map->ancestors[i]));
    return ancestors;
}

char *map_write(const struct map *map)
{
    json_t *placements = json_pack("[O]", map->current.pools);
    json_t *outages = json_array();
    for (size_t i = 0; i < map->other_count; i++)
        json_array_append(placements, map->others[i].pools);
    for (size_t i = 0; i < map->outage_count; i++)
        json_array_append_new(outages, write_outage(&map->outages[i]));
    json_t *json = allocated(
        json_pack("{s:i, s:I, s:I, s:I, s:I, s:[II], s:b, s:s, s:I, s:[IIb], s:o, s:o, s:o}",
                  "format", MAP_FORMAT, "lineage", (json_int_t)map->lineage, "step",
                  (json_int_t)map->step, "epoch", (json_int_t)map->epoch, "id", (json_int_t)map->id,
                  "lease_us", (json_int_t)map->lease, (json_int_t)map->longest_lease, "written",
                  map->is_written, "stage", map_stage_names[map->stage], "change",
                  (json_int_t)map->change, "outcome", (json_int_t)map->outcome.keys_moved,
                  (json_int_t)map->outcome.keys_lost, map->outcome.is_swept, "flushes",
                  write_flushes(map), "outages", outages, "placements", placements));
    if (map->ancestors[0])
        put(json, "ancestors", write_ancestors(map));
    if (json_object_size(map->addresses) > 0)
        json_object_set(json, "addresses", map->addresses);
    if (map->fill_count > 0)
        json_object_set_new(json, "filled", write_fills(map));
    if (map->claimer)
        put_count(json, "claimer", map->claimer);
    return json_to_text(json);
}

struct packed_map map_pack(const struct map *map)
{
    char *text = map_write(map);
    size_t length = strlen(text);
    if (length <= PLAIN_MAX)
        return (struct packed_map){text, length};
    uLongf size = compressBound(length);
    char *bytes = xmalloc(size);
    if (compress((Bytef *)bytes, &size, (const Bytef *)text, length) != Z_OK)
        allocated(NULL);
    free(text);
    return (struct packed_map){bytes, size};
}

static json_t *load_json(struct span value)
{
    if (value.length == 0 || value.start[0] == '{')
        return json_loadb(value.start, value.length, 0, NULL);
    uLongf length = TEXT_MAX; /* its pages are touched only as they are filled */
    char *text = xmalloc(length);
    int result = uncompress((Bytef *)text, &length, (const Bytef *)value.start, value.length);
    json_t *json = result == Z_OK ? json_loadb(text, length, 0, NULL) : NULL;
    free(text);
    return json;
}

static bool read_u32(json_int_t number, uint32_t *out)
{
    *out = (uint32_t)number;
    return number >= 0 && number <= UINT32_MAX;
}

static bool read_outage(json_t *json, struct outage *outage)
{
    const char *server;
    json_int_t id, confirmed;
    int is_joining, is_repaying, missed_flush;
    json_t *debtors;
    if (json_unpack(json, "{s:s, s:I, s:b, s:b, s:b, s:o, s:I}", "server", &server, "id", &id,
                    "joining", &is_joining, "repaying", &is_repaying, "missed_flush", &missed_flush,
                    "debtors", &debtors, "confirmed", &confirmed) != 0 ||
        json_array_size(debtors) > ARRAY_LENGTH(outage->debtors))
        return false;
    *outage = (struct outage){.is_joining = is_joining,
                              .is_repaying = is_joining && is_repaying,
                              .missed_flush = missed_flush,
                              .debtor_count = json_array_size(debtors),
                              .confirmed = (size_t)confirmed};
    for (size_t i = 0; i < outage->debtor_count; i++)
        if (!read_u32(json_integer_value(json_array_get(debtors, i)), &outage->debtors[i]))
            return false;
    return !address_parse(&outage->server, server) && read_u32(id, &outage->id) &&
           outage->confirmed <= (is_joining ? 0 : outage->debtor_count) &&
           (outage->debtor_count <= MAP_DEBTORS_MAX ||
            outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count));
}

static bool read_outages(struct map *map, json_t *outages)
{
    map->outages = xcalloc(json_array_size(outages), sizeof *map->outages);
    FOR_EACH_ELEMENT (outage, outages)
        if (!read_outage(outage, &map->outages[map->outage_count++]))
            return false;
    return true;
}

static bool read_fills(struct map *map, json_t *fills)
{
    map->fills = xcalloc(json_object_size(fills), sizeof *map->fills);
    const char *server;
    json_t *boot;
    json_object_foreach (fills, server, boot) {
        struct fill *fill = &map->fills[map->fill_count++];
        if (address_parse(&fill->server, server) ||
            !read_u32(json_integer_value(boot), &fill->boot))
            return false;
    }
    return true;
}

static bool read_addresses(struct map *map, json_t *addresses)
{
    map->addresses = addresses ? json_incref(addresses) : allocated(json_object());
    return json_is_object(map->addresses);
}

static bool read_flushes(struct map *map, json_t *flushes)
{
    FOR_EACH_ELEMENT (json, flushes) {
        json_int_t space, server, id, seconds;
        struct delayed_flush flush;
        if (json_unpack(json, "[IIII]", &space, &server, &id, &seconds) != 0 ||
            !read_u32(space, &flush.space) || !read_u32(server, &flush.server) ||
            !read_u32(id, &flush.id) || !read_u32(seconds, &flush.seconds))
            return false;
        map_set_flush(map, flush);
    }
    return true;
}

static bool read_ancestors(struct map *map, json_t *ancestors)
{
    for (size_t i = 0; i < MAP_ANCESTORS_MAX; i++)
        if (!read_u32(json_integer_value(json_array_get(ancestors, i)), &map->ancestors[i]))
            return false;
    return true;
}

static bool read_placements(struct map *map, json_t *placements, const char *stage)
{
    size_t count = json_array_size(placements);
    while (map->stage <= MAP_DELETING && strcmp(map_stage_names[map->stage], stage) != 0)
        map->stage++;
    if (map->stage > MAP_DELETING || count == 0 || count > MAP_OTHERS_MAX + 1 ||
        (map->stage == MAP_STABLE) != (count == 1))
        return false;
    for (size_t i = 0; i < count; i++) {
        json_t *pools = json_array_get(placements, i);
        if (placement_check(pools))
            return false;
        *(i == 0 ? &map->current : &map->others[map->other_count++]) = map_placement_of(pools);
    }
    return true;
}

static bool read_map(struct map *map, json_t *json)
{
    json_int_t lineage, step, epoch, id, lease, longest_lease, change, moved, lost;
    int is_written, is_swept;
    const char *stage;
    json_t *flushes = NULL, *outages, *placements;
    if (json_unpack(json, "{s:I, s:I, s:I, s:I, s:[II], s:b, s:s, s:I, s:[IIb], s?o, s:o, s:o}",
                    "lineage", &lineage, "step", &step, "epoch", &epoch, "id", &id, "lease_us",
                    &lease, &longest_lease, "written", &is_written, "stage", &stage, "change",
                    &change, "outcome", &moved, &lost, &is_swept, "flushes", &flushes, "outages",
                    &outages, "placements", &placements) != 0)
        return false;
    map->step = (uint64_t)step;
    map->epoch = (uint64_t)epoch;
    map->lease = (uint64_t)lease;
    map->longest_lease = (uint64_t)longest_lease;
    map->is_written = is_written;
    map->outcome = (struct map_outcome){(uint64_t)moved, (uint64_t)lost, is_swept};
    return step > 0 && step < EPOCH_MAX && epoch > 0 && epoch < EPOCH_MAX &&
           map->lease >= MILLISECOND && map->lease <= map->longest_lease &&
           map->longest_lease <= LEASE_MAX && read_u32(lineage, &map->lineage) &&
           read_u32(id, &map->id) && map->id != 0 && read_u32(change, &map->change) &&
           read_flushes(map, flushes) && read_outages(map, outages) &&
           read_addresses(map, json_object_get(json, "addresses")) &&
           read_fills(map, json_object_get(json, "filled")) &&
           read_ancestors(map, json_object_get(json, "ancestors")) &&
           read_placements(map, placements, stage);
}

struct map *map_parse(struct span text, enum map_fault *fault)
{
    json_t *json = load_json(text);
    json_int_t format = integer_in(json, "format");
    *fault = format > MAP_FORMAT ? MAP_NEWER : MAP_DAMAGED;
    struct map *map = xcalloc(1, sizeof *map);
    if (format != MAP_FORMAT || !read_map(map, json)) {
        map_free(map);
        map = NULL;
    }
    json_decref(json);
    return map;
}
