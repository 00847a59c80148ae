#include "plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* Keys that belong to one pool before and to one after. One of the two may be NULL. */
struct pairing {
    const struct pool *before;
    const struct pool *after;
    const char *prefix; /* that starts some of those keys */
};

struct comparison {
    const struct layout *before;
    const struct layout *after;
    struct pairing *pairings;
    size_t count;
};

static void comparison_add_pairing(struct comparison *comparison, struct pairing pairing)
{
    for (size_t i = 0; i < comparison->count; i++)
        if (comparison->pairings[i].before == pairing.before &&
            comparison->pairings[i].after == pairing.after)
            return;
    if (pairing.before || pairing.after)
        comparison->pairings[comparison->count++] = pairing;
}

static bool has_one_pool_for_all(const struct layout *layout)
{
    return layout->pool_count == 1 && layout->default_pool;
}

static bool routes_by_prefix(const struct layout *layout)
{
    for (size_t i = 0; i < layout->config->listen_count; i++)
        if (!layout->config->listen[i].pool)
            return true;
    return false;
}

/* Where every port serves one pool, no client sends a key that its prefix would place. */
static void comparison_add(struct comparison *comparison, const char *prefix)
{
    struct pairing pairing = {
        layout_pool_for_key(comparison->before, prefix, strlen(prefix)),
        layout_pool_for_key(comparison->after, prefix, strlen(prefix)),
        prefix,
    };
    if (!routes_by_prefix(comparison->before) && !routes_by_prefix(comparison->after))
        return;
    if (pairing.before && !routes_by_prefix(comparison->after) &&
        !has_one_pool_for_all(comparison->after))
        pairing.after = layout_pool_in_space(comparison->after, pairing.before->space);
    comparison_add_pairing(comparison, pairing);
}

static bool has_port(const struct layout *layout, const struct pool *pool)
{
    return pool->config->port_only || config_has_port(layout->config, pool->config->name);
}

/* Under another name, a pool that only its ports reach finds its map on the same servers. */
static const struct pool *find_renamed(const struct pool *pool, const struct layout *own,
                                       const struct layout *other)
{
    for (size_t i = 0; pool && pool->config->port_only && i < other->pool_count; i++) {
        const struct pool *candidate = &other->pools[i];
        if (candidate->config->port_only && candidate->fingerprint == pool->fingerprint &&
            !layout_pool_named(own, candidate->config->name))
            return candidate;
    }
    return NULL;
}

/* The keys of a pool's own port stay with its name, unless there is only the one pool. */
static void comparison_add_port(struct comparison *comparison, uint32_t space)
{
    if (has_one_pool_for_all(comparison->before) && has_one_pool_for_all(comparison->after)) {
        comparison_add_pairing(
            comparison, (struct pairing){comparison->before->pools, comparison->after->pools, ""});
        return;
    }
    const struct pool *before = layout_pool_in_space(comparison->before, space);
    const struct pool *after = layout_pool_in_space(comparison->after, space);
    if (!after)
        after = find_renamed(before, comparison->before, comparison->after);
    else if (!before)
        before = find_renamed(after, comparison->after, comparison->before);
    comparison_add_pairing(comparison, (struct pairing){before, after, ""});
}

/*
 * A key's pools before and after are those of its longest prefix in either layout. So looking up
 * each prefix as a key finds every pairing, but for those of the pools' own ports.
 */
static void comparison_add_layout(struct comparison *comparison, const struct layout *layout)
{
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool_config *config = layout->pools[i].config;
        if (config->prefix_count == 0)
            comparison_add(comparison, "");
        for (size_t j = 0; j < config->prefix_count; j++)
            comparison_add(comparison, config->prefixes[j]);
        if (has_port(layout, &layout->pools[i]))
            comparison_add_port(comparison, layout->pools[i].space);
    }
}

static size_t comparison_uses(const struct comparison *comparison, const struct pool *pool)
{
    size_t uses = 0;
    for (size_t i = 0; i < comparison->count; i++)
        uses += comparison->pairings[i].before == pool || comparison->pairings[i].after == pool;
    return uses;
}

static char *pool_name_copy(const struct pool *pool)
{
    return pool ? xstrdup(pool->config->name) : NULL;
}

/* Names the flow and says how its pools are related. Returns whether they are one pool. */
static bool flow_relate(struct flow *flow, const struct comparison *comparison,
                        const struct pairing *pairing)
{
    const char *from = flow->from_pool = pool_name_copy(pairing->before);
    const char *to = flow->to_pool = pool_name_copy(pairing->after);
    if (from && to && strcmp(from, to) == 0) {
        flow->name = xstrdup(to);
        return true;
    }

    bool added = to && !layout_pool_named(comparison->before, to);
    bool removed = from && !layout_pool_named(comparison->after, from);
    bool only_way_in = added && comparison_uses(comparison, pairing->after) == 1;
    bool only_way_out = removed && comparison_uses(comparison, pairing->before) == 1;
    if (only_way_in || only_way_out)
        flow->name = xstrdup(only_way_in ? to : from);
    else
        flow->name = xasprintf("%s -> %s", from ? from : "(none)", to ? to : "(none)");

    if (added && removed && (only_way_out || !*pairing->prefix)) {
        text_list_add(&flow->changes, xasprintf("renamed from %s", from));
        return true;
    }
    const char *cause = only_way_in    ? "pool added"
                        : only_way_out ? "pool removed"
                                       : "prefixes changed";
    text_list_add(&flow->changes,
                  xasprintf("%s: keys of %s%s go to %s%s", cause, from ? "pool " : "no pool",
                            from ? from : "", to ? "pool " : "no pool", to ? to : ""));
    return false;
}

static struct text_list member_names(const struct pool *pool)
{
    struct text_list names = {0};
    for (size_t i = 0; i < pool->member_count; i++)
        text_list_add(&names, xstrdup(pool->members[i].name));
    return names;
}

static void flow_strand_keys(struct flow *flow, const struct pool *before)
{
    flow->moved = 1;
    flow->moves.list = xcalloc(before->member_count, sizeof *flow->moves.list);
    for (uint32_t i = 0; i < before->member_count; i++)
        if (before->members[i].share > 0)
            flow->moves.list[flow->moves.count++] = (struct move){i, 0, before->members[i].share};
}

/* A key has not moved if its owner has the same address or, within one pool, the same name. */
static void flow_move_keys(struct flow *flow, const struct pairing *pairing, bool one_pool)
{
    struct moves *moves = &flow->moves;
    *moves = moves_between(pairing->before, pairing->after, pairing->prefix);
    size_t kept = 0;
    for (size_t i = 0; i < moves->count; i++) {
        const struct member *from = &pairing->before->members[moves->list[i].from];
        const struct member *to = &pairing->after->members[moves->list[i].to];
        if (strcmp(from->address.text, to->address.text) == 0)
            continue;
        if (one_pool && strcmp(from->name, to->name) == 0) {
            flow->cold += moves->list[i].share;
            continue;
        }
        flow->moved += moves->list[i].share;
        moves->list[kept++] = moves->list[i];
    }
    if (kept == moves->count)
        flow->moved = 1; /* every key moves, though the sum may be rounded */
    moves->count = kept;
}

static const char *handover_advice(const struct pool_config *config)
{
    if (!config->handover)
        return "Moved keys will miss, since `handover` is off. With it, they move to their new "
               "owners.";
    if (!config->sweep)
        return "Moved keys that nobody reads during the `handover` will miss, since `sweep` is "
               "off.";
    return NULL;
}

static const char promotion_advice[] =
    "The pool is a mirror until now. Its copies are deleted first, and then it gets the keys as in "
    "any other change.";

static bool is_promotion(const struct pairing *pairing)
{
    const struct pool *mirror = pairing->before->mirror;
    return mirror && mirror->space == pairing->after->space;
}

static bool takes_over(const struct comparison *comparison, const struct pool *after,
                       const char *prefix)
{
    const struct pool *before = layout_pool_for_key(comparison->before, prefix, strlen(prefix));
    return before && before->space != after->space &&
           layout_pool_for_key(comparison->after, prefix, strlen(prefix)) == after;
}

/* A key that comes from another pool becomes one item with the same key from this pool's port. */
static void flow_note_merged_keys(struct flow *flow, const struct comparison *comparison,
                                  const struct pool *after)
{
    bool merges = takes_over(comparison, after, "");
    for (size_t i = 0; i < comparison->before->prefix_count; i++)
        merges |= takes_over(comparison, after, comparison->before->prefixes[i].text);
    for (size_t i = 0; i < comparison->after->prefix_count; i++)
        merges |= takes_over(comparison, after, comparison->after->prefixes[i].text);
    if (merges)
        text_list_add(&flow->changes, xstrdup("takes over keys of another pool, and loses what its "
                                              "own port has stored under those keys"));
}

static void flow_compute(struct flow *flow, const struct comparison *comparison,
                         const struct pairing *pairing)
{
    const struct pool *before = pairing->before;
    const struct pool *after = pairing->after;
    bool one_pool = flow_relate(flow, comparison, pairing);
    flow->unknown = (before && before->undiscovered) || (after && after->undiscovered);
    if (flow->unknown || !before)
        return;
    if (after && one_pool)
        changes_describe(&flow->changes, before, after);
    if (after && one_pool && !before->mirror_of && has_port(comparison->before, before))
        flow_note_merged_keys(flow, comparison, after);
    if (!before->ring)
        return;

    flow->from_servers = member_names(before);
    if (!after || !after->ring) {
        flow_strand_keys(flow, before);
        return;
    }
    flow->to_servers = member_names(after);
    flow_move_keys(flow, pairing, one_pool);
    flow->hands_over = after->config->handover > 0;
    if (flow->moves.count)
        flow->advice = handover_advice(after->config);
    if (flow->moves.count && !flow->advice && is_promotion(pairing))
        flow->advice = promotion_advice;
}

struct plan *plan_compute(const struct layout *before, const struct layout *after)
{
    struct comparison comparison = {.before = before, .after = after};
    comparison.pairings = xcalloc(before->prefix_count + after->prefix_count + 1 +
                                      before->pool_count + after->pool_count,
                                  sizeof *comparison.pairings);
    comparison_add_layout(&comparison, after);
    comparison_add_layout(&comparison, before);

    struct plan *plan = xmalloc(sizeof *plan);
    *plan = (struct plan){xcalloc(comparison.count, sizeof *plan->flows), comparison.count};
    for (size_t i = 0; i < comparison.count; i++)
        flow_compute(&plan->flows[i], &comparison, &comparison.pairings[i]);
    free(comparison.pairings);
    return plan;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->flow_count; i++) {
        struct flow *flow = &plan->flows[i];
        free(flow->name);
        free(flow->from_pool);
        free(flow->to_pool);
        free(flow->moves.list);
        free(flow->moves.sampled);
        text_list_free(&flow->from_servers);
        text_list_free(&flow->to_servers);
        text_list_free(&flow->changes);
    }
    free(plan->flows);
    free(plan);
}
