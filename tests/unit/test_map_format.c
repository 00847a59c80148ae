/* Proxies of different releases share a map, so data/map-1.json must never be recorded again. */
#include <sodium.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/json.h"
#include "config/file.h"
#include "map/map.h"
#include "unit.h"

static char *recorded;
static struct map *map;
static enum map_fault fault;

static struct map *parse(const char *text)
{
    return map_parse((struct span){text, strlen(text)}, &fault);
}

static void set_up(void)
{
    const char *root = getenv("srcdir");
    char *path = xasprintf("%s/tests/unit/data/map-1.json", root ? root : ".");
    size_t length;
    char *bytes = file_read(path, &length);
    ck_assert_ptr_nonnull(bytes);
    recorded = xasprintf("%.*s", (int)length, bytes);
    free(bytes);
    free(path);
    map = parse(recorded);
    ck_assert_ptr_nonnull(map);
}

static void clean_up(void)
{
    map_free(map);
    free(recorded);
}

START_TEST(format_1_is_read)
{
    ck_assert(map->lineage == 11 && map->step == 12 && map->epoch == 13 && map->id == 14);
    ck_assert(map->ancestors[0] == 24 && map->ancestors[1] == 25 && map->ancestors[2] == 0);
    ck_assert(map->lease == SECOND && map->longest_lease == 2 * SECOND && map->is_written);
    ck_assert(map->stage == MAP_MOVING && map->change == 15 && map->other_count == 1);
    ck_assert(map->outcome.keys_moved == 16 && map->outcome.keys_lost == 17);
    ck_assert(map->outcome.is_swept && map->flushes[0].id == 18 && map->flushes[0].seconds == 19);
    ck_assert_str_eq(text_in(map->addresses, "cache.example:11211"), "10.0.0.9:11211");

    ck_assert_uint_eq(map->outage_count, 2);
    const struct outage *out = &map->outages[0];
    ck_assert_str_eq(out->server.text, "10.0.0.1:11211");
    ck_assert(out->id == 20 && !out->is_joining && !out->is_repaying && out->missed_flush);
    ck_assert(out->debtor_count == 2 && out->confirmed == 1);
    ck_assert(out->debtors[0] == 21 && out->debtors[1] == MAP_ANYBODY);
    ck_assert(map->outages[1].is_joining && map->outages[1].is_repaying);
}

START_TEST(format_1_is_written)
{
    char *text = map_write(map);
    json_t *written = json_loads(text, 0, NULL);
    json_t *expected = json_loads(recorded, 0, NULL);
    ck_assert_msg(json_equal(written, expected), "%s", text);
    json_decref(written);
    json_decref(expected);
    free(text);
}

/* A roll call compares these between proxies. */
START_TEST(placements_keep_their_ids)
{
    ck_assert_uint_eq(map->current.id, UINT64_C(11786180390268575115));
    ck_assert_uint_eq(map->current.file_id, UINT64_C(8892905552083318502));
}

START_TEST(a_large_map_is_deflated_and_read_again)
{
    for (uint32_t i = 0; i < 500; i++)
        map_set_flush(map, (struct delayed_flush){.space = i, .server = UINT32_MAX, .id = 1});
    char *text = map_write(map);
    struct packed_map packed = map_pack(map);
    ck_assert_uint_lt(packed.length, strlen(text) / 2);
    ck_assert_ptr_null(map_parse((struct span){packed.bytes, packed.length - 1}, &fault));
    struct map *again = map_parse((struct span){packed.bytes, packed.length}, &fault);
    ck_assert(again && again->flush_count == map->flush_count);
    map_free(again);
    free(packed.bytes);
    free(text);
}

START_TEST(a_newer_format_is_told_from_damage)
{
    ck_assert(!parse("{\"format\":2}") && fault == MAP_NEWER);
    ck_assert(!parse("{\"format\":1}") && fault == MAP_DAMAGED);
    ck_assert(!parse("no map") && fault == MAP_DAMAGED);
    ck_assert(!parse("") && fault == MAP_DAMAGED);
}

static uint32_t draw_near_ones_first(uint32_t bound)
{
    static const uint32_t draws[] = {5250, 4750, 900000};
    static size_t count;
    return draws[count++ % ARRAY_LENGTH(draws)] % bound;
}

START_TEST(a_successor_cannot_pass_for_a_claim)
{
    static randombytes_implementation rigged;
    rigged = randombytes_sysrandom_implementation;
    rigged.uniform = draw_near_ones_first;
    randombytes_set_implementation(&rigged);
    map->id = 5000;
    map_number(map, map->step + 1);
    ck_assert_uint_eq(map->id, 900001);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, clean_up);
    tcase_add_test(tests, format_1_is_read);
    tcase_add_test(tests, format_1_is_written);
    tcase_add_test(tests, placements_keep_their_ids);
    tcase_add_test(tests, a_large_map_is_deflated_and_read_again);
    tcase_add_test(tests, a_newer_format_is_told_from_damage);
    tcase_add_test(tests, a_successor_cannot_pass_for_a_claim);
}
