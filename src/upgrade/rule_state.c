#include "upgrade/rule_state.h"

#include <assert.h>
#include <stdlib.h>

#include "client/buckets.h"
#include "placement/rule_counts.h"

static_assert(RULE_COUNTS == 4, "a new count needs a new UPGRADE_STATE_VERSION");

/* `rule` is NULL when it reads. */
static void count_fields(struct fields f, const struct rule *rule)
{
    char *name = rule ? rule->name : NULL;
    TEXT_FIELD(f, name);
    struct rule_counts *counts = rule ? rule->counts : rule_counts_of(name ? name : "");
    for (enum rule_count which = 0; which < RULE_COUNTS; which++) {
        uint64_t sum = rule_counts_sum(counts, which);
        FIELD(f, sum);
        if (!rule)
            rule_counts_inherit(counts, which, sum);
    }
    if (!rule)
        free(name);
}

void rule_state_fields(struct fields f, const struct rules *rules)
{
    size_t count = count_field(f, rules ? rules->count : 0);
    for (size_t i = 0; i < count; i++)
        count_fields(f, rules ? &rules->list[i] : NULL);

    struct bucket_state *saved = f.out ? buckets_save(&count) : NULL;
    count = count_field(f, count);
    for (size_t i = 0; i < count; i++) {
        struct bucket_state state = saved ? saved[i] : (struct bucket_state){0};
        FIELD(f, state.id);
        FIELD(f, state.requests_due);
        FIELD(f, state.bytes_due);
        if (f.in)
            buckets_restore(state);
    }
    free(saved);
}
