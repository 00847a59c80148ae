#include "config/validate.h"

#include <stdlib.h>

#include "config/suggest.h"

/* A rule with more combinations than this is taken to apply. */
enum { TRIALS_MAX = 1 << 16 };

/*
 * Tries the most general request for each combination of a rule's values. If an earlier rule takes
 * that one, it takes all that are more specific too.
 */
struct trial {
    const struct config *config;
    const struct rule *rule;
    const struct rule_set *sets[CONDITIONS];
    const struct rule *earlier; /* that has taken one of its requests */
    size_t count;
};

/* A condition without values has the empty one. */
static size_t value_count(const struct trial *trial, enum condition kind)
{
    size_t count = trial->rule->conditions[kind].count;
    return count ? count : 1;
}

static const char *value_at(const struct trial *trial, enum condition kind, size_t index)
{
    const struct alternatives *values = &trial->rule->conditions[kind];
    return values->count ? values->texts[index] : "";
}

static void assume(struct trial *trial, enum condition kind, const char *text)
{
    trial->sets[kind] = rules_find(trial->config->rules, kind, text);
}

static bool applies_to_key(struct trial *trial, const struct pool_config *pool, const char *key)
{
    const struct rules *rules = trial->config->rules;
    size_t index = (size_t)(trial->rule - rules->list);
    assume(trial, CONDITION_POOL, pool->name);
    assume(trial, CONDITION_PREFIX, key);
    if (!(trial->sets[CONDITION_POOL]->words[index / 64] >> index % 64 & 1))
        return false;
    for (size_t i = 0; i < value_count(trial, CONDITION_CLIENT); i++) {
        assume(trial, CONDITION_CLIENT, value_at(trial, CONDITION_CLIENT, i));
        for (size_t j = 0; j < value_count(trial, CONDITION_USER); j++) {
            assume(trial, CONDITION_USER, value_at(trial, CONDITION_USER, j));
            trial->earlier = rules_first(rules, trial->sets);
            if (trial->earlier == trial->rule || ++trial->count > TRIALS_MAX)
                return true;
        }
    }
    return false;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Tries each pool that has keys with this start: by its port, its prefixes, or for want of one. */
static bool applies_to_prefix(struct trial *trial, const char *start)
{
    const struct config *config = trial->config;
    const struct pool_config *owner = NULL;
    size_t longest = 0;
    for (const struct pool_config *pool = config->pools; pool < config->pools + config->pool_count;
         pool++) {
        if (config_has_port(config, pool->name) && applies_to_key(trial, pool, start))
            return true;
        if (!owner && pool->prefix_count == 0 && !pool->port_only)
            owner = pool;
        for (size_t i = 0; i < pool->prefix_count; i++) {
            const char *prefix = pool->prefixes[i];
            if (starts_with(prefix, start) && applies_to_key(trial, pool, prefix))
                return true;
            if (starts_with(start, prefix) && strlen(prefix) > longest) {
                longest = strlen(prefix);
                owner = pool;
            }
        }
    }
    return owner && applies_to_key(trial, owner, start);
}

static void warn_if_unreached(struct draft *draft, const struct rule *rule)
{
    struct trial trial = {.config = draft->config, .rule = rule};
    for (size_t i = 0; i < value_count(&trial, CONDITION_PREFIX); i++)
        if (applies_to_prefix(&trial, value_at(&trial, CONDITION_PREFIX, i)))
            return;
    if (trial.earlier)
        report_warning(&draft->source, rule->line,
                       "rule \"%s\" can never apply, since rule \"%s\" on line %d comes first: "
                       "move it above that one",
                       rule->name, trial.earlier->name, trial.earlier->line);
    else
        report_warning(&draft->source, rule->line,
                       "rule \"%s\" can never apply, since no client's key has both its pool and "
                       "its prefix",
                       rule->name);
}

/* Only a warning: taking a user out of auth_file must not fail the reload. */
static void warn_of_users(struct draft *draft, const struct rule *rule)
{
    const struct users *users = draft->config->users;
    const struct alternatives *names = &rule->conditions[CONDITION_USER];
    for (size_t i = 0; i < names->count; i++)
        if (!users || !users_have_name(users, names->texts[i]))
            report_warning(&draft->source, rule->line,
                           "rule \"%s\" can never apply to user \"%s\", %s", rule->name,
                           names->texts[i],
                           users ? "who is not in auth_file" : "since no auth_file is set");
}

static void refuse_unknown_pools(struct draft *draft, const struct rule *rule)
{
    const struct alternatives *names = &rule->conditions[CONDITION_POOL];
    for (size_t i = 0; i < names->count; i++) {
        if (config_pool_named(draft->config, names->texts[i]))
            continue;
        char *hint = suggest(names->texts[i], draft->pool_names);
        report_error(&draft->source, rule->line,
                     "rule \"%s\" can never apply to the unknown pool \"%s\"; %s", rule->name,
                     names->texts[i], hint);
        free(hint);
    }
}

void validate_rules(struct draft *draft)
{
    const struct config *config = draft->config;
    struct rules *rules = config->rules;
    if (!rules || config->pool_count == 0)
        return;
    for (size_t i = 0; i < rules->count; i++)
        refuse_unknown_pools(draft, &rules->list[i]);
    if (draft->source.error_count)
        return;

    rules_index(rules);
    for (size_t i = 0; i < rules->count; i++) {
        warn_of_users(draft, &rules->list[i]);
        warn_if_unreached(draft, &rules->list[i]);
    }
}
