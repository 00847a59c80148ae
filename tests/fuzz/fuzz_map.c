/*
 * Whatever a server holds is either refused, or a map that is the same when stored and read again.
 */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

#include "map/map.h"

static void check_round_trip(const struct map *map, struct span stored, const char *text)
{
    enum map_fault fault;
    struct map *again = map_parse(stored, &fault);
    assert(again && map_routes_alike(map, again));
    char *text_again = map_write(again);
    assert(strcmp(text, text_again) == 0);
    free(text_again);
    map_free(again);
}

static void check_stored_forms(const struct map *map)
{
    char *text = map_write(map);
    struct packed_map packed = map_pack(map);
    check_round_trip(map, (struct span){text, strlen(text)}, text);
    check_round_trip(map, (struct span){packed.bytes, packed.length}, text);
    free(packed.bytes);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum map_fault fault;
    struct map *map = map_parse((struct span){(const char *)data, size}, &fault);
    if (!map)
        return 0;
    check_stored_forms(map);
    /* A proxy goes on from any map that it has taken, and others must be able to follow. */
    while (map->stage != MAP_STABLE) {
        map_advance(map);
        check_stored_forms(map);
    }
    map_free(map);
    return 0;
}
