/* Which servers gain keys, over seeded random changes of placement. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/load.h"
#include "placement/gains.h"
#include "unit.h"

enum { SERVERS = 7, REPLICAS = 3, KEYS = 300, KEY_SIZE = 16, SEEDS = 10, CHANGES = 150 };

struct placement {
    unsigned weights[SERVERS]; /* 0 leaves the server out */
    unsigned zones[SERVERS];
    unsigned replicas;
    unsigned ring;   /* a row of `rings` */
    unsigned prefix; /* keys that start with this digit go to the last server; 0 for none */
};

/* So few points that arcs are wide, and a few hundred keys find every one. */
static const char *const rings[] = {
    "vnodes = 4\n",
    "vnodes = 7\n",
    "vnodes = 4\nhash = md5\n",
    "distribution = ketama\nhash = md5\n",
    "distribution = ketama_unweighted\nhash = md5\n",
    "distribution = modula\nhash = md5\n",
};

static unsigned random_below(unsigned bound)
{
    return (unsigned)lrand48() % bound;
}

/* Changes one thing, or by chance nothing. The first three servers always stay. */
static void placement_change(struct placement *placement)
{
    unsigned server = random_below(SERVERS);
    switch (random_below(10)) {
    case 0:
        placement->replicas = 1 + random_below(REPLICAS);
        break;
    case 1:
        placement->ring = random_below(ARRAY_LENGTH(rings));
        break;
    case 2:
        placement->prefix = random_below(3);
        break;
    case 3:
        placement->zones[server] = random_below(3);
        break;
    default:
        placement->weights[server] = random_below(3) + (server < REPLICAS);
    }
}

/* A server's ledger id is its port. */
static struct layout *placement_build(const struct placement *placement)
{
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    fprintf(file, "[pool main]\nreplicas = %u\n%s", placement->replicas, rings[placement->ring]);
    for (unsigned n = 0; n < SERVERS; n++)
        if (placement->weights[n] > 0)
            fprintf(file, "server = 127.0.1.1:%u weight=%u zone=z%u\n", n + 1,
                    strstr(rings[placement->ring], "unweighted") ? 1 : placement->weights[n],
                    placement->zones[n]);
    if (placement->prefix)
        fprintf(file, "[pool other]\nprefix = %u\nvnodes = 1\nserver = 127.0.1.1:%u\n",
                placement->prefix, SERVERS);
    fclose(file);

    struct config_report report = {0};
    struct config *config = config_parse("test.ini", text, length, &report);
    ck_assert_msg(config, "%s\n%s", config ? "" : report.errors[0], text);
    config_report_free(&report);
    free(text);
    struct layout *layout = layout_build(config, NULL);
    config_release(config);
    for (struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->node_count; i++)
            pool->nodes[i].ledger_id = pool->nodes[i].address.port;
    return layout;
}

/* Good until the next call. */
static const char *key_numbered(unsigned number)
{
    static char key[KEY_SIZE];
    snprintf(key, sizeof key, "%u", number);
    return key;
}

/* A bit for each server that the layout sends the key's writes to. */
static unsigned replicas_of(const struct layout *layout, const char *key)
{
    const struct pool *pool = layout_pool_for_key(layout, key, strlen(key));
    const struct node *replicas[REPLICAS_MAX];
    unsigned servers = 0;
    for (size_t i = pool_replicas(pool, pool_position(pool, key, strlen(key)), replicas); i > 0;
         i--)
        servers |= 1U << (replicas[i - 1]->address.port - 1);
    return servers;
}

/* A bit for each server. */
static unsigned find_gainers(struct routing routing, const struct layout *next)
{
    unsigned gainers = 0;
    for (const struct pool *pool = next->pools; pool < next->pools + next->pool_count; pool++) {
        bool gains[SERVERS] = {0};
        routing_find_gains(routing, next, pool, gains);
        for (size_t i = 0; i < pool->node_count; i++)
            gainers |= (unsigned)gains[i] << (pool->nodes[i].address.port - 1);
    }
    return gainers;
}

static const struct placement four_servers = {.weights = {1, 1, 1, 1}, .replicas = 1};

START_TEST(a_routing_knows_what_it_keeps_and_misses_no_gain)
{
    srand48(_i);
    struct placement placement = four_servers;
    struct layout *layout = placement_build(&placement);
    for (int change = 0; change < CHANGES; change++) {
        struct layout *earlier = layout;
        placement_change(&placement);
        layout = placement_build(&placement);
        struct placement following = placement;
        for (unsigned steps = 1 + random_below(2); steps > 0; steps--)
            placement_change(&following);
        struct layout *next = placement_build(&following);

        /* Every other one has a hand-over, whose writes reach the earlier owners too. */
        struct handover handover = {.previous = {earlier}, .previous_count = change % 2 == 1};
        struct routing routing = {layout, (struct handover[]){handover, handover}};
        unsigned gainers = find_gainers(routing, next);
        for (unsigned number = 0; number < KEYS; number++) {
            const char *key = key_numbered(number);
            unsigned kept = replicas_of(layout, key) | (change % 2 ? replicas_of(earlier, key) : 0);
            unsigned n = number % SERVERS;
            if (routing_keeps(routing, n + 1, 0, key, strlen(key)) != (kept >> n & 1))
                ck_abort_msg("change %d: wrong about key %s on server %u", change, key, n);
            if (replicas_of(next, key) & ~kept & ~gainers)
                ck_abort_msg("change %d: the gain of key %s was missed", change, key);
        }
        layout_release(earlier);
        layout_release(next);
    }
    layout_release(layout);
}

START_TEST(only_the_newcomer_gains_from_a_scale_out)
{
    struct placement placement = four_servers;
    placement.replicas = (unsigned)_i;
    struct layout *layout = placement_build(&placement);
    struct routing routing = {layout, &(struct handover){0}};
    placement.weights[4] = 1;
    struct layout *next = placement_build(&placement);
    ck_assert_uint_eq(find_gainers(routing, layout), 0);
    ck_assert_uint_eq(find_gainers(routing, next), 1 << 4);
    layout_release(layout);
    layout_release(next);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_routing_knows_what_it_keeps_and_misses_no_gain, 0, SEEDS);
    tcase_add_loop_test(tests, only_the_newcomer_gains_from_a_scale_out, 1, REPLICAS + 1);
}
