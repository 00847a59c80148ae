#include "route/permission.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "net/network.h"
#include "placement/rule_counts.h"
#include "protocol/reply.h"
#include "route/answer.h"
#include "route/fleet_stats.h"
#include "route/reach.h"

/* For a client that cannot be told from one that a rule refuses. It has no counts. */
static const struct rule stranger = {.access = ACCESS_NONE};

/* Its address is unknown if it has reset the connection at once, and its login once revoked. */
static void identify(struct requester *requester)
{
    const struct rules *rules = current_view->rules;
    const struct users *users = current_view->layout->config->users;
    const char *user = users_name(users, requester->login);
    requester->generation = current_view->snapshot->generation;
    requester->by_address = rules_find(rules, CONDITION_CLIENT, network_of(requester->peer).bits);
    requester->by_user = rules_find(rules, CONDITION_USER, user ? user : "");
    requester->is_stranger =
        (users && !user) || (requester->peer->kind == PEER_UNKNOWN &&
                             rule_tree_branches(&rules->trees[CONDITION_CLIENT]));
}

/* Rules name the pools of their own file, whether or not the map has taken those on yet. */
static const char *pool_name(uint32_t space, struct span key)
{
    const struct pool *pool =
        layout_pool_for(current_view->snapshot->wanted, space, key.start, key.length);
    if (!pool)
        pool = layout_pool_for(current_view->layout, space, key.start, key.length);
    return pool ? pool->config->name : "";
}

static const struct rule *rule_in_space(struct requester *requester, uint32_t space,
                                        struct span key)
{
    const struct rules *rules = current_view->rules;
    if (requester->generation != current_view->snapshot->generation)
        identify(requester);
    if (requester->is_stranger)
        return &stranger;
    bool needs_pool = rule_tree_branches(&rules->trees[CONDITION_POOL]);
    const struct rule_set *sets[CONDITIONS] = {
        requester->by_address, requester->by_user,
        rules_find(rules, CONDITION_POOL, needs_pool ? pool_name(space, key) : ""),
        rule_tree_find(&rules->trees[CONDITION_PREFIX], key)};
    return rules_first(rules, sets);
}

const struct rule *permission_rule_for(struct sequence *sequence, struct span key)
{
    return rule_in_space(&sequence->requester, sequence->space, key);
}

static enum rule_access access_of(const struct rule *rule)
{
    return rule ? rule->access : ACCESS_ALL;
}

enum rule_access permission_for(struct sequence *sequence, struct span key)
{
    return access_of(permission_rule_for(sequence, key));
}

static void refuse(struct request *request, const struct rule *rule)
{
    if (rule->counts)
        rule_counts_add(rule->counts, RULE_REFUSED, 1);
    request_answer(request, rule->counts ? rule->counts->refusal
                                         : "CLIENT_ERROR this client is no longer known\r\n");
}

/* What a client may do with all the keys that its port reaches. */
struct survey {
    struct requester *requester;
    const struct rule *barring; /* some rule that keeps it from writing a key, or NULL */
    bool may_read_some;
    bool may_write_some;
    struct pool_rights {
        const struct rule *barring;
        bool may_write_some;
    } * pools;
};

static void survey_key(struct survey *survey, uint32_t space, struct span key)
{
    const struct pool *pool = layout_pool_for(current_view->layout, space, key.start, key.length);
    if (!pool)
        return;
    const struct rule *rule = rule_in_space(survey->requester, space, key);
    survey->may_read_some |= access_of(rule) != ACCESS_NONE;
    if (access_of(rule) == ACCESS_ALL)
        survey->may_write_some = survey->pools[pool->index].may_write_some = true;
    else
        survey->barring = survey->pools[pool->index].barring = rule;
}

static void survey_pool_prefixes(struct survey *survey, uint32_t space, const struct layout *layout)
{
    for (size_t i = 0; i < layout->prefix_count; i++)
        survey_key(survey, space,
                   (struct span){layout->prefixes[i].text, layout->prefixes[i].length});
}

/* A key has the pool and the rule of the longest prefix that starts it, so those stand for all. */
static void survey_space(struct survey *survey, uint32_t space)
{
    const struct rules *rules = current_view->rules;
    survey_key(survey, space, (struct span){"", 0});
    survey_pool_prefixes(survey, space, current_view->layout);
    survey_pool_prefixes(survey, space, current_view->snapshot->wanted);
    for (const struct rule *rule = rules->list; rule < rules->list + rules->count; rule++) {
        const struct alternatives *prefixes = &rule->conditions[CONDITION_PREFIX];
        for (size_t i = 0; i < prefixes->count; i++)
            survey_key(survey, space, condition_text(CONDITION_PREFIX, prefixes->texts[i]));
    }
}

/* The caller frees its `pools`. */
static struct survey take_survey(struct sequence *sequence)
{
    struct survey survey = {.requester = &sequence->requester,
                            .pools =
                                xcalloc(current_view->layout->pool_count, sizeof *survey.pools)};
    survey_space(&survey, sequence->space);
    return survey;
}

static const struct rule *rule_against_broadcast(struct request *request)
{
    struct survey survey = take_survey(request->sequence);
    free(survey.pools);
    request->sequence->requester.is_restricted = survey.barring != NULL;
    bool resets = request->command.verb == VERB_STATS && request->command.number == TOPIC_RESET;
    return (resets ? survey.may_write_some : survey.may_read_some) ? NULL : survey.barring;
}

static const struct rule *rule_against_key(struct request *request)
{
    const struct command *command = &request->command;
    const struct rule *rule = permission_rule_for(request->sequence, command_key(command));
    if (access_of(rule) == ACCESS_ALL)
        return NULL;
    /* With R, it would win the right to refill an item, and so keep others from doing that. */
    bool writes = command->traits & TRAIT_WRITES ||
                  (command->verb == VERB_MG && command_find_flag(command, 'R', NULL));
    return writes || rule->access == ACCESS_NONE ? rule : NULL;
}

bool permission_refuse(struct request *request)
{
    const struct rule *rule = request->command.key_length > 0 ? rule_against_key(request)
                                                              : rule_against_broadcast(request);
    if (rule)
        refuse(request, rule);
    return rule != NULL;
}

/* A flush empties whole servers. */
static bool flush_spreads(const struct pool *from, const struct pool *to)
{
    const struct snapshot *snapshot = current_view->snapshot;
    if (from == to)
        return true;
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (snapshot_pool_uses(snapshot, from, snapshot->servers[i]) &&
            snapshot_pool_uses(snapshot, to, snapshot->servers[i]))
            return true;
    return false;
}

/* Adds the keys that come by other ports, since a flush may empty those too. */
static void survey_other_ports(struct survey *survey, uint32_t space)
{
    const struct layout *layout = current_view->layout;
    if (space)
        survey_space(survey, 0);
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (pool->space != space && !pool->mirror_of && layout_has_port(layout, pool))
            survey_space(survey, pool->space);
}

static const struct rule *rule_against_flush(const struct survey *survey, const struct pool *pool)
{
    const struct layout *layout = current_view->layout;
    for (size_t i = 0; i < layout->pool_count; i++)
        if (survey->pools[i].barring && flush_spreads(pool, &layout->pools[i]))
            return survey->pools[i].barring;
    return NULL;
}

size_t permission_scope_flush(struct request *request, uint32_t *spaces)
{
    uint32_t space = request->sequence->space;
    struct survey survey = take_survey(request->sequence);
    survey_other_ports(&survey, space);
    const struct rule *refusing = NULL;
    const struct rule *sparing = NULL;
    size_t count = 0;
    FOR_EACH_REACHED_POOL (current_view->layout, space) {
        const struct pool_rights *rights = &survey.pools[pool->index];
        if (rights->barring && !rights->may_write_some) {
            sparing = rights->barring;
        } else if (!refusing) {
            refusing = rule_against_flush(&survey, pool);
            spaces[count++] = pool->space;
        }
    }
    free(survey.pools);
    if (refusing || (sparing && count == 0)) {
        refuse(request, refusing ? refusing : sparing);
        return 0;
    }
    if (sparing)
        return count;
    spaces[0] = space;
    return 1;
}
