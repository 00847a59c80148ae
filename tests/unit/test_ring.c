#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "ring/ring.h"
#include "unit.h"

enum { NODES_MAX = 32, SEEDS = 12, PROBES = 50000 };

struct fleet {
    struct placement_rules rules;
    struct ring_node nodes[NODES_MAX];
    char names[NODES_MAX][32];
    size_t count;
};

static unsigned short random_state[3];

static uint32_t random_position(void)
{
    return (uint32_t)jrand48(random_state);
}

static void fleet_init(struct fleet *fleet, enum distribution distribution, const char *hash)
{
    *fleet = (struct fleet){.rules = {distribution, 4096, {.function = hash_function_find(hash)}}};
}

static void fleet_add(struct fleet *fleet, const char *name, uint64_t weight)
{
    snprintf(fleet->names[fleet->count], sizeof fleet->names[0], "%s", name);
    fleet->nodes[fleet->count] = (struct ring_node){fleet->names[fleet->count], weight};
    fleet->count++;
}

static void fleet_add_random(struct fleet *fleet, uint64_t weight)
{
    char name[32];
    snprintf(name, sizeof name, "cache-%x", random_position());
    fleet_add(fleet, name, weight);
}

/* From 2 to 21 nodes, weighing 1 each or from 0.5 to 3.5. */
static void fleet_randomize(struct fleet *fleet, int seed, bool weighted)
{
    memcpy(random_state, (unsigned short[]){1, 2, (unsigned short)seed}, sizeof random_state);
    fleet_init(fleet, DISTRIBUTION_RING, "xxh3");
    size_t count = 2 + random_position() % 20;
    do
        fleet_add_random(fleet, weighted ? 500 + random_position() % 3001 : WEIGHT_UNIT);
    while (fleet->count < count);
}

static struct ring *fleet_ring(const struct fleet *fleet)
{
    return ring_build(&fleet->rules, fleet->nodes, fleet->count);
}

static size_t owner_at(const struct ring *ring, uint32_t position)
{
    return ring_owner(ring, ring_find(ring, position));
}

static size_t owner_of(const struct fleet *fleet, const struct ring *ring, const char *key)
{
    return owner_at(ring, key_position(&fleet->rules.hasher, key, strlen(key)));
}

static void check_placement_row(char *row)
{
    struct fleet fleet;
    fleet_init(&fleet, DISTRIBUTION_RING, "xxh3");
    for (char *servers = strsep(&row, "\t"); servers;) {
        const char *name = strsep(&servers, "=");
        fleet_add(&fleet, name, (uint64_t)(strtod(strsep(&servers, " "), NULL) * WEIGHT_UNIT));
    }
    fleet.rules.vnodes = (uint32_t)strtoul(strsep(&row, "\t"), NULL, 10);
    const char *key = strsep(&row, "\t");

    struct ring *ring = fleet_ring(&fleet);
    ck_assert_str_eq(fleet.names[owner_of(&fleet, ring, key)], strsep(&row, "\n"));
    ring_free(ring);
}

START_TEST(ring_matches_its_vectors)
{
    const char *source = getenv("srcdir");
    char *path = xasprintf("%s/tests/unit/data/placement.tsv", source ? source : ".");
    FILE *file = fopen(path, "r");
    ck_assert_msg(file, "cannot open %s", path);
    char row[512];
    int rows = 0;
    while (fgets(row, sizeof row, file))
        if (rows++ > 0)
            check_placement_row(row);
    ck_assert_int_eq(rows, 73);
    fclose(file);
    free(path);
}

/* The owners of user:0 and on, `a` being 127.0.0.1, as libmemcached 1.1.4 gives them. */
static const struct {
    enum distribution distribution;
    const char *hash;
    size_t count;
    uint64_t weights[NODES_MAX]; /* 1 where left out */
    const char *owners;
} legacy[] = {
    {DISTRIBUTION_MODULA,
     "one_at_a_time",
     5,
     {0},
     "cbbcdacbebcaeaedadbebdabcecbaececbadbddeccbedcbe"},
    {DISTRIBUTION_KETAMA_UNWEIGHTED,
     "one_at_a_time",
     5,
     {0},
     "babaeabacabdbbabbbaeddbaedeaaeabcbbeeedcbeccacaa"},
    {DISTRIBUTION_KETAMA,
     "md5",
     5,
     {1, 7, 2, 10, 3},
     "dbbdbbeebcddbdddbabddcddddceddcdebddabebecbadbdb"},
    {DISTRIBUTION_KETAMA, "md5", 25, {0}, "nkyvypvibyhthwnvxxbghcwyuxoacwjisqdeababvvkhppdp"},
};

START_TEST(legacy_distribution_matches_its_vectors)
{
    struct fleet fleet;
    char text[32];
    fleet_init(&fleet, legacy[_i].distribution, legacy[_i].hash);
    for (size_t i = 0; i < legacy[_i].count; i++) {
        snprintf(text, sizeof text, "127.0.0.%zu", i + 1);
        fleet_add(&fleet, text, WEIGHT_UNIT * (legacy[_i].weights[i] ? legacy[_i].weights[i] : 1));
    }
    fleet_add(&fleet, "drained", 0);

    struct ring *ring = fleet_ring(&fleet);
    for (size_t i = 0; legacy[_i].owners[i]; i++) {
        snprintf(text, sizeof text, "user:%zu", i);
        ck_assert_int_eq('a' + (int)owner_of(&fleet, ring, text), legacy[_i].owners[i]);
    }
    if (legacy[_i].count == 25)
        ck_assert_uint_eq(ring_node_point_count(ring, 0), 156);
    ring_free(ring);
}

START_TEST(modula_repeats_servers_in_listed_order)
{
    struct fleet fleet;
    fleet_init(&fleet, DISTRIBUTION_MODULA, "xxh3");
    fleet_add(&fleet, "z", 2000);
    fleet_add(&fleet, "y", 0);
    fleet_add(&fleet, "x", 1000);
    struct ring *ring = fleet_ring(&fleet);
    for (uint32_t position = 0; position < 6; position++)
        ck_assert_int_eq(fleet.names[owner_at(ring, position)][0], "zzxzzx"[position]);
    ring_free(ring);
}

START_TEST(points_round_half_up)
{
    ck_assert_uint_eq(ring_points_for(499, 1), 0);
    ck_assert_uint_eq(ring_points_for(500, 1), 1);
    ck_assert_uint_eq(ring_points_for(2500, 1), 3);
    ck_assert_uint_eq(ring_points_for(1, 4096), 4);
    ck_assert_uint_eq(ring_points_for(2250, 4096), 9216);
}

START_TEST(no_points_make_no_ring)
{
    struct fleet fleet;
    fleet_init(&fleet, (enum distribution)_i, "xxh3");
    ck_assert_ptr_null(fleet_ring(&fleet));
    fleet_add(&fleet, "drained", 0);
    ck_assert_ptr_null(fleet_ring(&fleet));
}

START_TEST(the_smaller_name_wins_a_tie)
{
    struct fleet fleet;
    fleet_init(&fleet, DISTRIBUTION_RING, "xxh3");
    fleet.rules.vnodes = 200000; /* enough for some points to collide */
    fleet_add(&fleet, "é", WEIGHT_UNIT);
    fleet_add(&fleet, "z", WEIGHT_UNIT);
    struct ring *ring = fleet_ring(&fleet);
    size_t ties = 0;
    for (const struct ring_point *at = ring->points + 1; at < ring->points + 400000; at++) {
        if (at->position == at[-1].position && at->owner != at[-1].owner) {
            ck_assert_str_eq(fleet.names[owner_at(ring, at->position)], "z");
            ties++;
        }
    }
    ck_assert_uint_gt(ties, 0);
    ring_free(ring);
}

static void check_find(const struct ring *ring, uint32_t position)
{
    size_t expected = 0;
    while (expected < ring_point_count(ring) && ring->points[expected].position < position)
        expected++;
    ck_assert_uint_eq(ring_find(ring, position), expected < ring_point_count(ring) ? expected : 0);
}

/* Weak hashes crowd the points into a few buckets, and small rings are shorter than the window. */
START_TEST(find_agrees_with_a_scan)
{
    static const char *const hashes[] = {"xxh3", "crc32", "fnv1_64", "crc16"};
    struct fleet fleet;
    fleet_randomize(&fleet, _i, false);
    fleet.rules.vnodes = (uint32_t)(1 + _i * _i);
    if (_i % 3 == 1) {
        fleet.rules.distribution = DISTRIBUTION_KETAMA_UNWEIGHTED;
        fleet.rules.hasher.function = hash_function_find(hashes[_i / 3]);
    }
    struct ring *ring = fleet_ring(&fleet);
    check_find(ring, 0);
    check_find(ring, UINT32_MAX);
    for (size_t i = 0; i < ring_point_count(ring); i++)
        for (uint32_t offset = 0; offset < 3; offset++)
            check_find(ring, ring->points[i].position + offset - 1);
    ring_free(ring);
}

START_TEST(shares_follow_weights)
{
    struct fleet fleet;
    fleet_randomize(&fleet, _i, true);
    struct ring *ring = fleet_ring(&fleet);
    double shares[NODES_MAX];
    double seen[NODES_MAX] = {0};
    double total_weight = 0;
    ring_shares(ring, shares);
    for (int i = 0; i < PROBES; i++)
        seen[owner_at(ring, random_position())] += 1.0 / PROBES;
    for (size_t i = 0; i < fleet.count; i++)
        total_weight += (double)fleet.nodes[i].weight;

    double total_share = 0;
    for (size_t i = 0; i < fleet.count; i++) {
        ck_assert_double_eq_tol(shares[i] * total_weight / (double)fleet.nodes[i].weight, 1, 0.08);
        ck_assert_double_eq_tol(seen[i], shares[i], 0.01);
        total_share += shares[i];
    }
    ck_assert_double_eq_tol(total_share, 1, 1e-12);
    ring_free(ring);
}

/* The share that changes owner, by name. Each such key must be `from`'s or become `to`'s. */
static double moved_share(const struct fleet *before, const struct fleet *after, const char *from,
                          const char *to)
{
    struct ring *old_ring = fleet_ring(before);
    struct ring *new_ring = fleet_ring(after);
    int moved = 0;
    int strays = 0;
    for (int i = 0; i < PROBES; i++) {
        uint32_t position = random_position();
        const char *old_owner = before->nodes[owner_at(old_ring, position)].name;
        const char *new_owner = after->nodes[owner_at(new_ring, position)].name;
        if (strcmp(old_owner, new_owner) != 0) {
            moved++;
            strays += strcmp(old_owner, from) != 0 && strcmp(new_owner, to) != 0;
        }
    }
    ck_assert_int_eq(strays, 0);
    ring_free(old_ring);
    ring_free(new_ring);
    return (double)moved / PROBES;
}

START_TEST(a_new_server_takes_its_share_and_nothing_else_moves)
{
    struct fleet before;
    fleet_randomize(&before, _i, false);
    struct fleet after = before;
    fleet_add(&after, "new", WEIGHT_UNIT);
    ck_assert_double_eq_tol(moved_share(&before, &after, "", "new") * (double)after.count, 1, 0.1);
}

START_TEST(removing_a_server_moves_only_its_keys)
{
    struct fleet before;
    fleet_randomize(&before, _i, true);
    struct fleet after = before;
    after.nodes[0] = after.nodes[--after.count];
    ck_assert_double_gt(moved_share(&before, &after, before.names[0], ""), 0);
}

START_TEST(reweighting_a_server_moves_only_its_keys)
{
    struct fleet light;
    fleet_randomize(&light, _i, true);
    struct fleet heavy = light;
    heavy.nodes[1].weight += 750;
    ck_assert_double_gt(moved_share(&light, &heavy, "", light.names[1]), 0);
    ck_assert_double_gt(moved_share(&heavy, &light, light.names[1], ""), 0);
}

START_TEST(order_changes_nothing)
{
    struct fleet listed;
    fleet_randomize(&listed, _i, true);
    struct fleet shuffled = listed;
    for (size_t i = 1; i < listed.count; i++) {
        size_t other = random_position() % i;
        shuffled.nodes[i] = shuffled.nodes[other];
        shuffled.nodes[other] = listed.nodes[i];
    }
    ck_assert_double_eq(moved_share(&listed, &shuffled, "", ""), 0);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, ring_matches_its_vectors);
    tcase_add_loop_test(tests, legacy_distribution_matches_its_vectors, 0, ARRAY_LENGTH(legacy));
    tcase_add_test(tests, modula_repeats_servers_in_listed_order);
    tcase_add_test(tests, points_round_half_up);
    tcase_add_loop_test(tests, no_points_make_no_ring, 0, DISTRIBUTION_COUNT);
    tcase_add_test(tests, the_smaller_name_wins_a_tie);
    tcase_add_loop_test(tests, find_agrees_with_a_scan, 0, SEEDS);
    tcase_add_loop_test(tests, shares_follow_weights, 0, SEEDS);
    tcase_add_loop_test(tests, a_new_server_takes_its_share_and_nothing_else_moves, 0, SEEDS);
    tcase_add_loop_test(tests, removing_a_server_moves_only_its_keys, 0, SEEDS);
    tcase_add_loop_test(tests, reweighting_a_server_moves_only_its_keys, 0, SEEDS);
    tcase_add_loop_test(tests, order_changes_nothing, 0, SEEDS);
}
