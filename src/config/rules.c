#include "config/rules.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"

static struct rule_tree tree_for(const struct rules *rules, enum condition kind)
{
    struct rule_prefix *prefixes = xcalloc(rules->count + rules->condition_count, sizeof *prefixes);
    size_t count = 0;
    for (unsigned rule = 0; rule < rules->count; rule++) {
        const struct alternatives *values = &rules->list[rule].conditions[kind];
        if (values->count == 0)
            prefixes[count++] = (struct rule_prefix){{"", 0}, rule};
        for (size_t i = 0; i < values->count; i++)
            prefixes[count++] = (struct rule_prefix){condition_text(kind, values->texts[i]), rule};
    }
    struct rule_tree tree = rule_tree_build(prefixes, count);
    free(prefixes);
    return tree;
}

void rules_index(struct rules *rules)
{
    for (enum condition kind = 0; kind < CONDITIONS; kind++)
        rules->trees[kind] = tree_for(rules, kind);
    for (struct rule *rule = rules->list; rule < rules->list + rules->count; rule++) {
        uint64_t limits[] = {rule->requests_per_second, rule->bytes_per_second};
        rule->limits_digest = XXH3_64bits_withSeed(rule->name, strlen(rule->name),
                                                   XXH3_64bits(limits, sizeof limits));
        rules->has_limits |= rule_has_limit(rule);
    }
}

static void rule_destroy(struct rule *rule)
{
    for (enum condition kind = 0; kind < CONDITIONS; kind++) {
        for (size_t i = 0; i < rule->conditions[kind].count; i++)
            free(rule->conditions[kind].texts[i]);
        free(rule->conditions[kind].texts);
    }
    free(rule->name);
}

void rules_free(struct rules *rules)
{
    if (!rules)
        return;
    for (size_t i = 0; i < rules->count; i++)
        rule_destroy(&rules->list[i]);
    for (enum condition kind = 0; kind < CONDITIONS; kind++)
        rule_tree_destroy(&rules->trees[kind]);
    free(rules->list);
    free(rules);
}
