#include "admin/rules.h"

#include "admin/response.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "placement/rule_counts.h"

static json_t *describe_limit(uint64_t per_second)
{
    return per_second ? json_integer((json_int_t)per_second) : json_null();
}

static double held_seconds(const struct rule *rule)
{
    return (double)rule_counts_sum(rule->counts, RULE_HELD_TIME) / SECOND;
}

static json_t *describe(const struct rule *rule)
{
    static const char *const accesses[] = {
        [ACCESS_ALL] = "all", [ACCESS_READ] = "read", [ACCESS_NONE] = "none"};
    return allocated(json_pack(
        "{s:o, s:s, s:o, s:o, s:I, s:I, s:I, s:f}", "name", response_string(rule->name), "access",
        accesses[rule->access], "requests_per_second", describe_limit(rule->requests_per_second),
        "bytes_per_second", describe_limit(rule->bytes_per_second), "requests",
        (json_int_t)rule_counts_sum(rule->counts, RULE_REQUESTS), "refused",
        (json_int_t)rule_counts_sum(rule->counts, RULE_REFUSED), "held",
        (json_int_t)rule_counts_sum(rule->counts, RULE_HELD), "held_seconds", held_seconds(rule)));
}

json_t *rules_describe(const struct rules *rules)
{
    json_t *array = json_array();
    for (size_t i = 0; rules && i < rules->count; i++)
        json_array_append_new(array, describe(&rules->list[i]));
    return array;
}

void rules_add_metrics(struct exposition *out, const struct rules *rules)
{
    for (size_t i = 0; rules && i < rules->count; i++) {
        const struct rule *rule = &rules->list[i];
        const struct sample rows[] = {
            {"rule_requests_total", (double)rule_counts_sum(rule->counts, RULE_REQUESTS),
             "Requests that the rule has applied to."},
            {"rule_refused_total", (double)rule_counts_sum(rule->counts, RULE_REFUSED),
             "Requests that the rule has refused."},
            {"rule_held_total", (double)rule_counts_sum(rule->counts, RULE_HELD),
             "Times that the rule has held a connection back."},
            {"rule_held_seconds_total", held_seconds(rule),
             "Time that connections have waited for the rule's limits."},
        };
        exposition_label(out, "rule", rule->name, NULL);
        exposition_add(out, rows, ARRAY_LENGTH(rows));
    }
}
