#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/load.h"
#include "placement/snapshot.h"
#include "plan/plan.h"
#include "unit.h"

#define POOL "[pool main]\n"
#define A "server = 127.0.1.1 name=a"
#define B "\nserver = 127.0.1.2 name=b"
#define C "\nserver = 127.0.1.3 name=c"
#define D "\nserver = 127.0.1.4 name=d"
#define E "\nserver = 127.0.1.5 name=e"
#define DISCOVER "\ndiscover = cache.invalid:11211"

enum { POSITION_STEP = 1999993 };

static struct layout *build_with(const char *text, const struct discovery *discovered)
{
    struct config_report report = {0};
    struct config *config = config_parse("test.ini", text, strlen(text), &report);
    ck_assert_msg(config, "%s", config ? "" : report.errors[0]);
    config_report_free(&report);
    struct layout *layout = layout_build(config, discovered);
    config_release(config);
    return layout;
}

static struct layout *build(const char *text)
{
    return build_with(text, NULL);
}

/* `last_bytes` has a digit for each address that DNS gave. */
static struct layout *build_discovered(const char *text, const char *last_bytes)
{
    struct address addresses[8];
    struct discovery discovery = {addresses, strlen(last_bytes)};
    for (size_t i = 0; i < discovery.count; i++) {
        char host[] = "127.0.1.?";
        *strchr(host, '?') = last_bytes[i];
        ck_assert_ptr_null(address_parse(&addresses[i], host));
    }
    return build_with(text, &discovery);
}

static const struct node *node_after(const struct pool *pool, uint32_t position, size_t steps)
{
    size_t point = ring_find(pool->ring, position) + steps;
    return &pool->nodes[ring_owner(pool->ring, point % ring_point_count(pool->ring))];
}

/* The rule as the manual states it, one point at a time. */
static const struct node *next_replica(const struct pool *pool, uint32_t position,
                                       const struct node **chosen, size_t count)
{
    const struct node *any_zone = NULL;
    for (size_t steps = 0; steps < ring_point_count(pool->ring); steps++) {
        const struct node *node = node_after(pool, position, steps);
        bool taken = false;
        bool zone_taken = false;
        for (size_t i = 0; i < count; i++) {
            taken |= chosen[i] == node;
            zone_taken |= node->zone && chosen[i]->zone && !strcmp(chosen[i]->zone, node->zone);
        }
        if (!taken && !zone_taken)
            return node;
        if (!taken && !any_zone)
            any_zone = node;
    }
    return any_zone;
}

static const char *const replicated[] = {
    "replicas = 1\n" A B,
    "replicas = 3\n" A B C D,
    "replicas = 2\n" A " zone=x" B " zone=x" C " zone=y" D " zone=y",
    "replicas = 4\n" A " zone=x" B " zone=x" C " zone=x" D " zone=y" E " zone=y",
    "replicas = 3\n" A " zone=x" B " zone=x" C D,
    "replicas = 2\n" A " zone=x" B " zone=x" C " zone=y weight=0",
    "replicas = 3\n" A " zone=x" B " zone=x" C " zone=y weight=0.005" D " weight=0.015",
    "replicas = 3\ndistribution = ketama\n" A " weight=30" B C D,
    "replicas = 2\ndistribution = modula\n" A " weight=200" B C,
};

START_TEST(replicas_follow_the_rule)
{
    char *text = xasprintf(POOL "vnodes = 200\n%s", replicated[_i]);
    struct layout *layout = build(text);
    const struct pool *pool = layout->pools;
    for (uint64_t at = 0; at <= UINT32_MAX; at += POSITION_STEP) {
        const struct node *replicas[REPLICAS_MAX];
        ck_assert_uint_eq(pool_replicas(pool, (uint32_t)at, replicas), pool->config->replicas);
        ck_assert_ptr_eq(replicas[0], pool_owner(pool, (uint32_t)at));
        for (size_t i = 1; i < pool->config->replicas; i++)
            ck_assert_ptr_eq(replicas[i], next_replica(pool, (uint32_t)at, replicas, i));
    }
    layout_release(layout);
    free(text);
}

START_TEST(replicas_are_as_many_as_were_discovered)
{
    struct layout *layout = build_discovered(POOL "replicas = 3" DISCOVER, &"12"[2 - _i]);
    const struct node *replicas[REPLICAS_MAX];
    ck_assert_int_eq((int)pool_replicas(layout->pools, 7, replicas), _i);
    ck_assert((pool_owner(layout->pools, 7) != NULL) == (_i > 0));
    layout_release(layout);
}

START_TEST(discovered_nodes_are_sorted_and_distinct)
{
    struct layout *layout =
        build_discovered(POOL A "\nserver = 127.0.1.9 name=127.0.1.2:11211" DISCOVER, "531253");
    const struct pool *pool = layout->pools;
    ck_assert_uint_eq(pool->node_count, 4);
    ck_assert_str_eq(pool->nodes[2].name, "127.0.1.3:11211");
    ck_assert_str_eq(pool->nodes[3].name, "127.0.1.5:11211");
    ck_assert_uint_eq(pool->nodes[3].weight, WEIGHT_UNIT);
    layout_release(layout);
}

START_TEST(the_longest_prefix_wins)
{
    struct layout *layout = build("[pool 1]\nprefix = a\nprefix = é\n" A "\n[pool 2]\nprefix = ab" B
                                  "\n[pool 3]\nprefix = abc\nprefix = aa\nprefix = c" C);
    static const char *const cases[] = {"1a",   "1ac",  "1a0",   "1éa",  "2ab", "2abb",
                                        "2abd", "3abc", "3abcd", "3aaz", "3c",  "-",
                                        "-0",   "-b",   "-d",    "-\xc3"};
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const char *key = cases[i] + 1;
        const struct pool *pool = layout_pool_for_key(layout, key, strlen(key));
        ck_assert_msg((pool ? pool->config->name[0] : '-') == cases[i][0], "key %s", key);
    }
    ck_assert_ptr_eq(layout_pool_for_key(layout, "abc", 2), layout_pool_named(layout, "2"));
    layout_release(layout);
}

#define SIPHASH(digit) "\nhash = siphash\nhash_key = 0000000000000000000000000000000" digit

static const struct {
    bool alike;
    const char *left;
    const char *right;
} fingerprints[] = {
    {true, POOL A B C, POOL C B "\n" A},
    {true, POOL A B, "[pool other]\ntimeout = 5s\n" A B C " weight=0"},
    {true, POOL A " zone=x" B, POOL A B},
    {true, POOL "distribution = ketama\n" A B, POOL "distribution = ketama" B "\n" A},
    {true, POOL "distribution = modula\n" A B, POOL "distribution = modula\n" A "2" B},
    {false, POOL "distribution = modula\n" A B, POOL "distribution = modula" B "\n" A},
    {false, POOL A B, POOL A "2" B},
    {false, POOL A B, POOL A "\nserver = 127.0.1.9 name=b"},
    {false, POOL A B, POOL A B " weight=1.001"},
    {false, POOL A B, POOL A B "\nvnodes = 4095"},
    {false, POOL A B, POOL A B "\ndistribution = ketama"},
    {false, POOL A B, POOL A B "\nhash = md5"},
    {false, POOL A B, POOL A B "\nhash_tag = {}"},
    {false, POOL A B, POOL A B "\nhash_skip_prefix = app:"},
    {false, POOL A B SIPHASH("1"), POOL A B SIPHASH("2")},
    {false, POOL A B, POOL A B "\nreplicas = 2"},
    {false, POOL "replicas = 2\n" A B C, POOL "replicas = 2\n" A " zone=x" B " zone=x" C},
};

START_TEST(a_fingerprint_covers_what_places_keys)
{
    struct layout *left = build(fingerprints[_i].left);
    struct layout *right = build(fingerprints[_i].right);
    ck_assert((left->pools->fingerprint == right->pools->fingerprint) == fingerprints[_i].alike);
    layout_release(left);
    layout_release(right);
}

static uint64_t prefix_fingerprint(const char *text)
{
    struct layout *layout = build(text);
    uint64_t fingerprint = layout->prefix_fingerprint;
    layout_release(layout);
    return fingerprint;
}

START_TEST(the_prefix_fingerprint_covers_names_and_prefixes)
{
    uint64_t first = prefix_fingerprint(POOL A "\n[pool p]\nprefix = x\nprefix = y" B);
    ck_assert(first == prefix_fingerprint("[pool p]\nprefix = y\nprefix = x" C "\n" POOL A));
    ck_assert(first != prefix_fingerprint(POOL A "\n[pool p]\nprefix = x" B));
    ck_assert(first != prefix_fingerprint(POOL A "\n[pool q]\nprefix = x\nprefix = y" B));
    ck_assert(first != prefix_fingerprint("[pool o]\n" A "\n[pool p]\nprefix = x\nprefix = y" B));
}

/* Releases the layouts first, to show that the plan has no need of them. */
static void check_summary(struct layout *before, struct layout *after, const char *expected)
{
    struct plan *plan = plan_compute(before, after);
    layout_release(before);
    layout_release(after);
    char *summary = plan_summary(plan);
    ck_assert_str_eq(summary, expected);
    free(summary);
    plan_free(plan);
}

START_TEST(a_pool_keeps_its_locks_when_it_gets_a_sibling)
{
#define PORTS "[proxy]\nlisten = 127.0.0.1:1 pool=main\n"
    struct layout *alone = build(PORTS POOL A);
    struct layout *paired =
        build(PORTS "listen = 127.0.0.1:2 pool=other\n" POOL A "\n[pool other]" B);
    struct snapshot *before = snapshot_create(NULL, alone, build(PORTS POOL A), NULL, 0);
    struct snapshot *after = snapshot_create(before, paired, build(PORTS POOL A), NULL, 0);
    ck_assert(!alone->pools[0].config->port_only && paired->pools[0].config->port_only);
    ck_assert_uint_eq(paired->pools[0].lock_space, alone->pools[0].lock_space);
    ck_assert_uint_ne(paired->pools[0].lock_space, paired->pools[1].lock_space);
    snapshot_free(before);
    snapshot_free(after);
}

START_TEST(a_summary_says_what_changed)
{
    check_summary(build(POOL A B), build(POOL A B), "no server changed; 0.0% of keys moved");
    check_summary(build(POOL A), build(POOL B C),
                  "pool main: added b, c; removed a; 100.0% of keys moved");
    check_summary(build(POOL "distribution = modula\n" A B),
                  build(POOL "distribution = modula\n" A B " weight=3 zone=x"),
                  "pool main: reweighted b (1 to 3); changed the zone of b (no zone to x); "
                  "25.0% of keys moved");
    check_summary(build(POOL A), build(POOL "server = /run/a name=a"),
                  "pool main: changed the address of a (its 100.0% of keys follow it from "
                  "127.0.1.1:11211 to /run/a); 0.0% of keys moved, and 100.0% go cold if "
                  "their old server is gone");
    check_summary(build_discovered(POOL DISCOVER, ""), build_discovered(POOL DISCOVER, "1"),
                  "pool main: added 127.0.1.1:11211; 0.0% of keys moved");
    check_summary(build_discovered(POOL DISCOVER, "1"), build_discovered(POOL DISCOVER, ""),
                  "pool main: removed 127.0.1.1:11211; 100.0% of keys moved");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, replicas_follow_the_rule, 0, ARRAY_LENGTH(replicated));
    tcase_add_loop_test(tests, replicas_are_as_many_as_were_discovered, 0, 3);
    tcase_add_test(tests, discovered_nodes_are_sorted_and_distinct);
    tcase_add_test(tests, the_longest_prefix_wins);
    tcase_add_loop_test(tests, a_fingerprint_covers_what_places_keys, 0,
                        ARRAY_LENGTH(fingerprints));
    tcase_add_test(tests, the_prefix_fingerprint_covers_names_and_prefixes);
    tcase_add_test(tests, a_pool_keeps_its_locks_when_it_gets_a_sibling);
    tcase_add_test(tests, a_summary_says_what_changed);
}
