/* The expected figures are those of mcrouter's own tests, and of SpookyHash's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "ring/ring.h"
#include "ring/spooky.h"
#include "unit.h"

enum { NODES_MAX = 10 };

struct fleet {
    struct placement_rules rules;
    struct ring_node *nodes;
    struct ring *ring;
};

/* `weights` is NULL for all 1. */
static struct fleet fleet_of(enum distribution distribution, size_t count, const uint64_t *weights)
{
    struct fleet fleet = {.nodes = xcalloc(count, sizeof *fleet.nodes)};
    for (size_t i = 0; i < count; i++)
        fleet.nodes[i] = (struct ring_node){"server", weights ? weights[i] : WEIGHT_UNIT};
    fleet.rules = (struct placement_rules){
        .distribution = distribution,
        .hasher = {.function = distribution_hash(distribution),
                   .nodes = fleet.nodes,
                   .node_count = count},
    };
    fleet.ring = ring_build(&fleet.rules, fleet.nodes, count);
    return fleet;
}

static void fleet_free(struct fleet *fleet)
{
    ring_free(fleet->ring);
    free(fleet->nodes);
}

static size_t owner_of(const struct fleet *fleet, const char *key, size_t length)
{
    uint32_t position = key_position(&fleet->rules.hasher, key, length);
    return ring_owner(fleet->ring, ring_find(fleet->ring, position));
}

static void fill_with_every_byte(char bytes[256])
{
    for (size_t i = 0; i < 256; i++)
        bytes[i] = (char)(i + 128);
}

static const struct {
    enum distribution distribution;
    size_t sample, empty; /* of 100 */
    size_t every_byte;    /* of 99,999 */
} indexes[] = {{DISTRIBUTION_CH3, 97, 72, 31015}, {DISTRIBUTION_MCROUTER_CRC32, 7, 0, 11697}};

START_TEST(keys_have_mcrouters_indexes)
{
    struct fleet fleet = fleet_of(indexes[_i].distribution, 100, NULL);
    ck_assert_uint_eq(owner_of(&fleet, "sample", 6), indexes[_i].sample);
    ck_assert_uint_eq(owner_of(&fleet, "sample|#|a|#|b", 14), indexes[_i].sample);
    ck_assert_uint_eq(owner_of(&fleet, "|#|a", 4), indexes[_i].empty);
    fleet_free(&fleet);

    char key[256];
    fill_with_every_byte(key);
    fleet = fleet_of(indexes[_i].distribution, 99999, NULL);
    ck_assert_uint_eq(owner_of(&fleet, key, sizeof key), indexes[_i].every_byte);
    fleet_free(&fleet);
}

static const struct {
    size_t count, keys;
    uint64_t weights[NODES_MAX];
    unsigned owned[NODES_MAX];
} spreads[] = {
    {3, 1000, {1000, 1000, 1000}, {307, 342, 351}},
    {3, 1000, {1000, 1000, 700}, {341, 371, 288}},
    {10,
     10000,
     {429, 541, 117, 998, 283, 65, 109, 42, 676, 943},
     {1016, 1252, 288, 2354, 661, 195, 247, 122, 1668, 2197}},
};

START_TEST(ch3_spreads_keys_as_mcrouter_does)
{
    struct fleet fleet = fleet_of(DISTRIBUTION_CH3, spreads[_i].count, spreads[_i].weights);
    unsigned owned[NODES_MAX] = {0};
    for (size_t i = 0; i < spreads[_i].keys; i++) {
        char key[24];
        owned[owner_of(&fleet, key, (size_t)snprintf(key, sizeof key, "%zu", i))]++;
    }
    ck_assert_mem_eq(owned, spreads[_i].owned, sizeof owned);
    fleet_free(&fleet);
}

START_TEST(a_drained_server_keeps_its_place_and_gets_no_key)
{
    struct fleet full = fleet_of(DISTRIBUTION_CH3, 10, NULL);
    struct fleet drained = fleet_of(DISTRIBUTION_CH3, 10, (uint64_t[10]){[7] = WEIGHT_UNIT});
    struct fleet one_out =
        fleet_of(DISTRIBUTION_CH3, 10,
                 (uint64_t[]){1000, 0, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000});
    for (size_t i = 0; i < 1000; i++) {
        char key[24];
        size_t length = (size_t)snprintf(key, sizeof key, "%zu", i);
        size_t before = owner_of(&full, key, length), after = owner_of(&one_out, key, length);
        ck_assert(before == 1 ? after != 1 : after == before);
        ck_assert_uint_eq(owner_of(&drained, key, length), 7);
    }
    fleet_free(&full);
    fleet_free(&drained);
    fleet_free(&one_out);
}

START_TEST(spooky_matches_its_vectors)
{
    static const uint32_t by_length[][2] = {
        {0, 0x6bf50919},   {1, 0x70de1d26},   {9, 0x54f86f29},   {15, 0x83ec01f9},
        {16, 0xf274736c},  {31, 0x027bca7c},  {32, 0xe5cfc8b6},  {48, 0x390e5fdc},
        {63, 0x09c1afb4},  {64, 0x069c8bb7},  {191, 0xe13d9e19}, {192, 0x77e012bd},
        {193, 0x2d05114c}, {255, 0x2f40ee0b}, {256, 0x38cebf03},
    };
    char bytes[256];
    fill_with_every_byte(bytes);
    for (size_t i = 0; i < ARRAY_LENGTH(by_length); i++)
        ck_assert_uint_eq(spooky_hash32(bytes, by_length[i][0], 0), by_length[i][1]);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, keys_have_mcrouters_indexes, 0, ARRAY_LENGTH(indexes));
    tcase_add_loop_test(tests, ch3_spreads_keys_as_mcrouter_does, 0, ARRAY_LENGTH(spreads));
    tcase_add_test(tests, a_drained_server_keeps_its_place_and_gets_no_key);
    tcase_add_test(tests, spooky_matches_its_vectors);
}
