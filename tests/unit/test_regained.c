/* Eras and regained keys, over seeded random changes of placement. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cluster/regained.h"
#include "config/load.h"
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

/* Server n gets the ledger id `ledger_ids[n]`. */
static struct layout *placement_build(const struct placement *placement,
                                      const uint32_t ledger_ids[SERVERS])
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
        for (size_t i = 0; i < pool->member_count; i++)
            pool->members[i].ledger_id = ledger_ids[pool->members[i].address.port - 1];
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
    const struct member *replicas[REPLICAS_MAX];
    unsigned servers = 0;
    for (size_t i = pool_replicas(pool, pool_position(pool, key, strlen(key)), replicas); i > 0;
         i--)
        servers |= 1U << (replicas[i - 1]->address.port - 1);
    return servers;
}

/* A memcached as far as watermarks go, and what the proxy keeps on it. */
struct model {
    struct ledger *ledger;
    struct regained regained;
    uint64_t last_token;
    struct {
        uint64_t token; /* 0 for no copy */
        bool is_old;
    } copies[KEYS];
};

static struct model models[SERVERS];
static uint32_t ledger_ids[SERVERS];
static struct layout *layout;

static void set_up(void)
{
    for (unsigned n = 0; n < SERVERS; n++) {
        models[n] = (struct model){.ledger = ledger_new()};
        ledger_ids[n] = models[n].ledger->id;
        regained_init(&models[n].regained, models[n].ledger, NULL, NULL);
    }
}

static void clean_up(void)
{
    for (unsigned n = 0; n < SERVERS; n++) {
        regained_destroy(&models[n].regained);
        ledger_release(models[n].ledger);
    }
    layout_release(layout);
    layout = NULL;
}

/* A bit for each server. */
static unsigned find_gainers(const struct era *era, const struct layout *next)
{
    unsigned gainers = 0;
    for (const struct pool *pool = next->pools; pool < next->pools + next->pool_count; pool++) {
        bool gains[SERVERS] = {0};
        era_find_gains(era, next, pool, gains);
        for (size_t i = 0; i < pool->member_count; i++)
            gainers |= (unsigned)gains[i] << (pool->members[i].address.port - 1);
    }
    return gainers;
}

/* What a reload does. Returns the servers that gain keys. */
static unsigned adopt(const struct placement *placement)
{
    struct layout *next = placement_build(placement, ledger_ids);
    struct era *ended = era_new(layout, NULL);
    unsigned gainers = find_gainers(ended, next);
    for (unsigned n = 0; n < SERVERS; n++) {
        struct model *model = &models[n];
        struct regained after = {0};
        regained_init(&after, model->ledger, &model->regained, gainers >> n & 1 ? ended : NULL);
        regained_destroy(&model->regained);
        model->regained = after;
        regained_begin(&after);
        ck_assert(ledger_settle(model->ledger, ++model->last_token, model->ledger->serial, 0));
    }
    era_release(ended);
    layout_release(layout);
    layout = next;
    return gainers;
}

static bool is_served(const struct model *model, unsigned number)
{
    const char *key = key_numbered(number);
    const struct watermark *watermark =
        regained_watermark(&model->regained, layout, 0, key, strlen(key));
    return model->copies[number].token > (watermark ? watermark->token : 0);
}

static void write_key(unsigned number)
{
    unsigned replicas = replicas_of(layout, key_numbered(number));
    for (unsigned n = 0; n < SERVERS; n++) {
        struct model *model = &models[n];
        model->copies[number].is_old = !(replicas >> n & 1);
        if (model->copies[number].is_old)
            continue;
        model->copies[number].token = ++model->last_token;
        if (!is_served(model, number))
            ck_abort_msg("server %u hides key %u, which it has just stored", n, number);
    }
}

/* Returns how many there are to hide. */
static unsigned assert_old_copies_hidden(void)
{
    unsigned hidden = 0;
    for (unsigned number = 0; number < KEYS; number++) {
        unsigned replicas = replicas_of(layout, key_numbered(number));
        for (unsigned n = 0; n < SERVERS; n++) {
            if (!(replicas >> n & 1) || !models[n].copies[number].is_old)
                continue;
            if (is_served(&models[n], number))
                ck_abort_msg("server %u serves its old copy of key %u", n, number);
            hidden += models[n].copies[number].token > 0;
        }
    }
    return hidden;
}

static const struct placement four_servers = {.weights = {1, 1, 1, 1}, .replicas = 1};

START_TEST(no_run_of_changes_uncovers_a_copy)
{
    srand48(_i);
    struct placement placement = four_servers;
    layout = placement_build(&placement, ledger_ids);
    unsigned hidden = 0;
    bool merged = false;
    for (int change = 0; change < CHANGES; change++) {
        /* The last keys are seldom written, so that their old copies outlast many marks. */
        for (int writes = 0; writes < KEYS / 4; writes++)
            write_key(random_below(1 + random_below(KEYS)));
        placement_change(&placement);
        adopt(&placement);
        hidden += assert_old_copies_hidden();
        const struct regained *regained = &models[0].regained;
        merged |=
            regained->count == REGAINED_MARKS_MAX && !regained->marks[regained->count - 1].era;
    }
    ck_assert(hidden > 0 && merged);
}

/* Server 0 regains keys once, and is then made to gain others until that first mark is merged. */
START_TEST(a_merged_mark_hides_what_the_oldest_one_did)
{
    struct placement placement = four_servers;
    layout = placement_build(&placement, ledger_ids);
    for (unsigned weight = 0; weight < 2; weight++) {
        for (unsigned number = 0; number < KEYS; number++)
            write_key(number);
        placement.weights[0] = weight;
        adopt(&placement);
    }
    while (placement.weights[0]++ < 4 * REGAINED_MARKS_MAX) {
        adopt(&placement);
        ck_assert_uint_gt(assert_old_copies_hidden(), 0);
    }
    ck_assert_uint_eq(models[0].regained.count, REGAINED_MARKS_MAX);
}

START_TEST(a_flap_needs_one_mark_and_spares_the_keys_that_stay)
{
    struct placement placement = four_servers;
    layout = placement_build(&placement, ledger_ids);
    for (unsigned number = 0; number < KEYS; number++)
        write_key(number);
    for (unsigned flap = 0; flap < 4 * REGAINED_MARKS_MAX; flap++) {
        placement.weights[3] = flap % 2;
        adopt(&placement);
    }
    for (unsigned n = 0; n < 3; n++) {
        ck_assert_uint_le(models[n].regained.count, 1);
        for (unsigned number = 0; number < KEYS; number++)
            ck_assert(is_served(&models[n], number) == (models[n].copies[number].token > 0));
    }
}

START_TEST(an_era_knows_what_it_kept_and_misses_no_gain)
{
    srand48(_i);
    struct placement placement = four_servers;
    layout = placement_build(&placement, ledger_ids);
    for (int change = 0; change < CHANGES; change++) {
        struct layout *earlier = layout;
        placement_change(&placement);
        layout = placement_build(&placement, ledger_ids);
        struct placement following = placement;
        for (unsigned steps = 1 + random_below(2); steps > 0; steps--)
            placement_change(&following);
        struct layout *next = placement_build(&following, ledger_ids);

        /* Every other era has a hand-over, whose writes reach the earlier owners too. */
        struct handover handover = {.previous = {earlier}, .previous_count = change % 2 == 1};
        struct era *era = era_new(layout, (struct handover[]){handover, handover});
        unsigned gainers = find_gainers(era, next);
        for (unsigned number = 0; number < KEYS; number++) {
            const char *key = key_numbered(number);
            unsigned kept = replicas_of(layout, key) | (change % 2 ? replicas_of(earlier, key) : 0);
            unsigned n = number % SERVERS;
            if (era_kept(era, ledger_ids[n], 0, key, strlen(key)) != (kept >> n & 1))
                ck_abort_msg("change %d: wrong about key %s on server %u", change, key, n);
            if (replicas_of(next, key) & ~kept & ~gainers)
                ck_abort_msg("change %d: the gain of key %s was missed", change, key);
        }
        era_release(era);
        layout_release(earlier);
        layout_release(next);
    }
}

START_TEST(only_the_newcomer_gains_from_a_scale_out)
{
    struct placement placement = four_servers;
    placement.replicas = (unsigned)_i;
    layout = placement_build(&placement, ledger_ids);
    ck_assert_uint_eq(adopt(&placement), 0);
    placement.weights[4] = 1;
    ck_assert_uint_eq(adopt(&placement), 1 << 4);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, clean_up);
    tcase_add_loop_test(tests, no_run_of_changes_uncovers_a_copy, 0, SEEDS);
    tcase_add_test(tests, a_merged_mark_hides_what_the_oldest_one_did);
    tcase_add_test(tests, a_flap_needs_one_mark_and_spares_the_keys_that_stay);
    tcase_add_loop_test(tests, an_era_knows_what_it_kept_and_misses_no_gain, 0, SEEDS);
    tcase_add_loop_test(tests, only_the_newcomer_gains_from_a_scale_out, 1, REPLICAS + 1);
}
