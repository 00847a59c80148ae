#include "state/revival.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"

struct id_pair {
    uint64_t id;
    void *value;
};

struct description {
    struct address address;
    struct endpoint endpoint;
    bool resolved;
    uint32_t ledger_id;
    struct encoder access_settings;
};

/* Where the id is, or would go. */
static size_t map_place(const struct id_map *map, uint64_t id)
{
    size_t low = 0;
    for (size_t high = map->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (map->pairs[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void *map_find(const struct id_map *map, uint64_t id)
{
    size_t place = map_place(map, id);
    return place < map->count && map->pairs[place].id == id ? map->pairs[place].value : NULL;
}

static void *map_add(struct id_map *map, uint64_t id, void *value)
{
    size_t place = map_place(map, id);
    map->pairs = xreallocarray(map->pairs, map->count + 1, sizeof *map->pairs);
    memmove(&map->pairs[place + 1], &map->pairs[place],
            (map->count++ - place) * sizeof *map->pairs);
    map->pairs[place] = (struct id_pair){id, value};
    return value;
}

static uint64_t watermark_key(uint32_t ledger_id, uint32_t id)
{
    return (uint64_t)ledger_id << 32 | id;
}

void revival_destroy(struct revival *revival)
{
    for (size_t i = 0; i < revival->watermarks.count; i++) {
        const struct id_pair *pair = &revival->watermarks.pairs[i];
        ledger_release_watermark(revival_ledger(revival, pair->id >> 32), pair->value);
    }
    for (size_t i = 0; i < revival->servers.count; i++)
        server_release(revival->servers.pairs[i].value);
    for (size_t i = 0; i < revival->ledgers.count; i++)
        ledger_release(revival->ledgers.pairs[i].value);
    for (size_t i = 0; i < revival->descriptions.count; i++) {
        struct description *description = revival->descriptions.pairs[i].value;
        encoder_free(&description->access_settings);
        free(description);
    }
    free(revival->watermarks.pairs);
    free(revival->servers.pairs);
    free(revival->ledgers.pairs);
    free(revival->descriptions.pairs);
    *revival = (struct revival){0};
}

bool revival_describe_server(struct revival *revival, const struct entry *entry)
{
    struct description *found = map_find(&revival->descriptions, entry->subject);
    if (!found)
        found = map_add(&revival->descriptions, entry->subject, xcalloc(1, sizeof *found));
    struct decoder in = {.rest = entry->bytes};
    struct address resolved;
    decoder_expect(&in, decode_address(&in, &found->address));
    found->resolved =
        decode_address(&in, &resolved) && address_to_endpoint(&resolved, &found->endpoint);
    found->ledger_id = (uint32_t)entry->first;
    found->access_settings.length = 0;
    encode_raw(&found->access_settings, in.rest);
    return !in.failed;
}

struct server *revival_make_server(struct revival *revival, uint32_t id)
{
    const struct description *found = map_find(&revival->descriptions, id);
    if (!found || server_find(&found->address))
        return NULL;
    struct ledger *ledger = revival_ledger(revival, found->ledger_id);
    if (!ledger)
        ledger = map_add(&revival->ledgers, found->ledger_id, ledger_new());
    ledger->in_service = true;
    const struct endpoint *endpoint = found->resolved ? &found->endpoint : NULL;
    struct server *server = server_restore(&found->address, endpoint, ledger);
    encode_raw(&server->access_settings, encoder_span(&found->access_settings));
    return map_add(&revival->servers, id, server);
}

struct watermark *revival_make_watermark(struct revival *revival, uint32_t ledger_id, uint32_t id)
{
    uint64_t key = watermark_key(ledger_id, id);
    struct watermark *watermark = map_find(&revival->watermarks, key);
    if (!watermark) {
        struct ledger *ledger = revival_ledger(revival, ledger_id);
        watermark = map_add(&revival->watermarks, key, ledger_add_watermark(ledger));
        ledger_arm(ledger, watermark);
    }
    return watermark;
}

struct server *revival_server(const struct revival *revival, uint64_t id)
{
    return map_find(&revival->servers, id);
}

struct ledger *revival_ledger(const struct revival *revival, uint64_t id)
{
    return map_find(&revival->ledgers, id);
}

struct watermark *revival_watermark(const struct revival *revival, uint32_t ledger_id, uint32_t id)
{
    struct ledger *ledger = revival_ledger(revival, ledger_id);
    if (ledger && id == WATERMARK_ID_BLANKET)
        return &ledger->blanket;
    if (ledger && id == WATERMARK_ID_STAND_IN)
        return &ledger->stand_in;
    return map_find(&revival->watermarks, watermark_key(ledger_id, id));
}

uint64_t revival_instant(const struct revival *revival, uint64_t instant)
{
    if (instant == 0 || instant == UINT64_MAX)
        return instant;
    return (uint64_t)MAX((int64_t)(instant + revival->clock_shift), 1);
}
