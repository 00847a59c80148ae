/* The index of rules against a plain search, and the table of buckets when it is full. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "client/buckets.h"
#include "config/rules.h"
#include "unit.h"

static unsigned seed = 1;

static char *random_text(int least, int most)
{
    char text[16] = "";
    for (int i = least + rand_r(&seed) % (most - least + 1); i > 0; i--)
        text[i - 1] = "\1ab\xff"[rand_r(&seed) % 4];
    return xstrdup(text);
}

static bool holds(const struct alternatives *values, enum condition kind, const char *text)
{
    bool is_name = kind == CONDITION_USER || kind == CONDITION_POOL;
    for (size_t i = 0; i < values->count; i++)
        if (strncmp(values->texts[i], text, strlen(values->texts[i]) + is_name) == 0)
            return true;
    return values->count == 0;
}

static const struct rule *search(const struct rules *rules, char *const texts[CONDITIONS])
{
    for (const struct rule *rule = rules->list; rule < rules->list + rules->count; rule++) {
        enum condition kind = 0;
        while (kind < CONDITIONS && holds(&rule->conditions[kind], kind, texts[kind]))
            kind++;
        if (kind == CONDITIONS)
            return rule;
    }
    return NULL;
}

static struct rules *random_rules(size_t count)
{
    struct rules *rules = xmalloc(sizeof *rules);
    *rules = (struct rules){.list = xcalloc(count, sizeof *rules->list), .count = count};
    for (struct rule *rule = rules->list; rule < rules->list + count; rule++) {
        rule->name = xstrdup("rule");
        for (enum condition kind = 0; kind < CONDITIONS; kind++) {
            struct alternatives *values = &rule->conditions[kind];
            values->count = rand_r(&seed) % 8 ? 1 + (size_t)rand_r(&seed) % 2 : 0;
            values->texts = xcalloc(2, sizeof *values->texts);
            for (size_t i = 0; i < values->count; i++)
                values->texts[i] = random_text(2, 4);
            rules->condition_count += values->count;
        }
    }
    rules_index(rules);
    return rules;
}

START_TEST(the_index_finds_the_first_rule_that_holds)
{
    struct rules *rules = random_rules(RULES_MAX);
    size_t late = 0;
    for (int round = 0; round < 1000; round++) {
        char *texts[CONDITIONS];
        const struct rule_set *sets[CONDITIONS];
        for (enum condition kind = 0; kind < CONDITIONS; kind++) {
            texts[kind] = random_text(0, 5);
            sets[kind] = rules_find(rules, kind, texts[kind]);
        }
        const struct rule *found = rules_first(rules, sets);
        ck_assert_ptr_eq(found, search(rules, texts));
        late += found && found - rules->list >= 64;
        for (enum condition kind = 0; kind < CONDITIONS; kind++)
            free(texts[kind]);
    }
    ck_assert_uint_gt(late, 100);
    rules_free(rules);
}

START_TEST(a_crowd_of_addresses_lets_no_debtor_off)
{
    const int64_t hour = 3600 * INT64_C(1000000000);
    clock_cached = 100 * SECOND;
    buckets_start();
    uint64_t until = buckets_charge(&(struct charge){.bucket = 1, .requests = hour});
    ck_assert_uint_eq(until, (99 + 3600) * SECOND);
    for (uint64_t id = 2; id < 300000; id++)
        buckets_charge(&(struct charge){.bucket = id, .requests = 1000});
    ck_assert_uint_eq(buckets_charge(&(struct charge){.bucket = 1, .requests = 1}), until);
    ck_assert_uint_lt(buckets_charge(&(struct charge){.bucket = 300000, .requests = 1}),
                      clock_now());
    size_t count;
    free(buckets_save(&count));
    ck_assert_uint_le(count, 65536);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_index_finds_the_first_rule_that_holds);
    tcase_add_test(tests, a_crowd_of_addresses_lets_no_debtor_off);
}
