#include "plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "plan/changes.h"

/* Adds the flow of the keys that go from one pool to the other, unless it has that already. */
static void add_flow(struct plan *plan, const struct pool *before, const struct pool *after,
                     const char *prefix)
{
    for (size_t i = 0; i < plan->flow_count; i++)
        if (plan->flows[i].before == before && plan->flows[i].after == after)
            return;
    if (before || after)
        plan->flows[plan->flow_count++] =
            (struct flow){.before = before, .after = after, .prefix = prefix};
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
static void add_prefix(struct plan *plan, const char *prefix)
{
    const struct pool *before = layout_pool_for_key(plan->before, prefix, strlen(prefix));
    const struct pool *after = layout_pool_for_key(plan->after, prefix, strlen(prefix));
    if (before && !routes_by_prefix(plan->after) && !has_one_pool_for_all(plan->after))
        after = layout_pool_in_space(plan->after, before->space);
    if (routes_by_prefix(plan->before) || routes_by_prefix(plan->after))
        add_flow(plan, before, after, prefix);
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
static void add_port(struct plan *plan, uint32_t space)
{
    if (has_one_pool_for_all(plan->before) && has_one_pool_for_all(plan->after)) {
        add_flow(plan, plan->before->pools, plan->after->pools, "");
        return;
    }
    const struct pool *before = layout_pool_in_space(plan->before, space);
    const struct pool *after = layout_pool_in_space(plan->after, space);
    if (!after)
        after = find_renamed(before, plan->before, plan->after);
    else if (!before)
        before = find_renamed(after, plan->after, plan->before);
    add_flow(plan, before, after, "");
}

/*
 * A key's pools before and after are those of its longest prefix in either layout. So looking up
 * each prefix as a key finds every flow, but for those of the pools' own ports.
 */
static void add_layout(struct plan *plan, const struct layout *layout)
{
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool_config *config = layout->pools[i].config;
        if (config->prefix_count == 0)
            add_prefix(plan, "");
        for (size_t j = 0; j < config->prefix_count; j++)
            add_prefix(plan, config->prefixes[j]);
        if (layout_has_port(layout, &layout->pools[i]))
            add_port(plan, layout->pools[i].space);
    }
}

static size_t count_flows(const struct plan *plan, const struct pool *pool)
{
    size_t uses = 0;
    for (size_t i = 0; i < plan->flow_count; i++)
        uses += plan->flows[i].before == pool || plan->flows[i].after == pool;
    return uses;
}

/* Names the flow and says how its pools are related. Returns whether they are one pool. */
static bool flow_relate(struct flow *flow, const struct plan *plan)
{
    const char *from = flow->before ? flow->before->config->name : NULL;
    const char *to = flow->after ? flow->after->config->name : NULL;
    if (from && to && strcmp(from, to) == 0) {
        flow->name = xstrdup(to);
        return true;
    }

    bool added = to && !layout_pool_named(plan->before, to);
    bool removed = from && !layout_pool_named(plan->after, from);
    bool only_way_in = added && count_flows(plan, flow->after) == 1;
    bool only_way_out = removed && count_flows(plan, flow->before) == 1;
    if (only_way_in || only_way_out)
        flow->name = xstrdup(only_way_in ? to : from);
    else
        flow->name = xasprintf("%s -> %s", from ? from : "(none)", to ? to : "(none)");

    if (added && removed && (only_way_out || !*flow->prefix)) {
        json_array_append_new(flow->changes, json_sprintf("renamed from %s", from));
        return true;
    }
    const char *cause = only_way_in    ? "pool added"
                        : only_way_out ? "pool removed"
                                       : "prefixes changed";
    json_array_append_new(flow->changes, json_sprintf("%s: keys of %s%s go to %s%s", cause,
                                                      from ? "pool " : "no pool", from ? from : "",
                                                      to ? "pool " : "no pool", to ? to : ""));
    return false;
}

static void flow_strand_keys(struct flow *flow, const struct pool *before)
{
    flow->moved = 1;
    flow->moves.list = xcalloc(before->node_count, sizeof *flow->moves.list);
    for (uint32_t i = 0; i < before->node_count; i++)
        if (before->nodes[i].share > 0)
            flow->moves.list[flow->moves.count++] = (struct move){i, 0, before->nodes[i].share};
}

/* A key has not moved if its owner has the same address or, within one pool, the same name. */
static void flow_move_keys(struct flow *flow, bool one_pool)
{
    struct moves *moves = &flow->moves;
    *moves = moves_between(flow->before, flow->after, flow->prefix);
    size_t kept = 0;
    for (size_t i = 0; i < moves->count; i++) {
        const struct node *from = &flow->before->nodes[moves->list[i].from];
        const struct node *to = &flow->after->nodes[moves->list[i].to];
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

static const char *find_advice(const struct flow *flow)
{
    if (!flow->after->config->handover)
        return "Moved keys will miss, since `handover` is off. With it, they move to their new "
               "owners.";
    if (!flow->after->config->sweep)
        return "Moved keys that nobody reads during the `handover` will miss, since `sweep` is "
               "off.";
    if (flow->before->mirror && flow->before->mirror->space == flow->after->space)
        return "The pool is a mirror until now. Its copies are deleted first, and then it gets the "
               "keys as in any other change.";
    return NULL;
}

static bool takes_over(const struct plan *plan, const struct pool *after, const char *prefix)
{
    const struct pool *before = layout_pool_for_key(plan->before, prefix, strlen(prefix));
    return before && before->space != after->space &&
           layout_pool_for_key(plan->after, prefix, strlen(prefix)) == after;
}

/* A key that comes from another pool becomes one item with the same key from this pool's port. */
static void flow_note_merged_keys(struct flow *flow, const struct plan *plan,
                                  const struct pool *after)
{
    bool merges = takes_over(plan, after, "");
    for (size_t i = 0; i < plan->before->prefix_count; i++)
        merges |= takes_over(plan, after, plan->before->prefixes[i].text);
    for (size_t i = 0; i < plan->after->prefix_count; i++)
        merges |= takes_over(plan, after, plan->after->prefixes[i].text);
    if (merges)
        json_array_append_new(flow->changes,
                              json_string("takes over keys of another pool, and loses what its "
                                          "own port has stored under those keys"));
}

static void flow_compute(struct flow *flow, const struct plan *plan)
{
    const struct pool *before = flow->before;
    const struct pool *after = flow->after;
    flow->changes = allocated(json_array());
    bool one_pool = flow_relate(flow, plan);
    flow->unknown = (before && before->undiscovered) || (after && after->undiscovered);
    if (flow->unknown || !before)
        return;
    if (after && one_pool)
        changes_describe(flow->changes, before, after);
    if (after && one_pool && !before->mirror_of && layout_has_port(plan->before, before))
        flow_note_merged_keys(flow, plan, after);
    if (!before->ring)
        return;
    if (!after || !after->ring) {
        flow_strand_keys(flow, before);
        return;
    }
    flow_move_keys(flow, one_pool);
    flow->advice = flow->moves.count ? find_advice(flow) : NULL;
}

struct plan *plan_compute(const struct layout *before, const struct layout *after)
{
    size_t most =
        before->prefix_count + after->prefix_count + 1 + before->pool_count + after->pool_count;
    struct plan *plan = xmalloc(sizeof *plan);
    *plan =
        (struct plan){layout_retain((struct layout *)before), layout_retain((struct layout *)after),
                      xcalloc(most, sizeof *plan->flows), 0};
    add_layout(plan, after);
    add_layout(plan, before);
    for (size_t i = 0; i < plan->flow_count; i++)
        flow_compute(&plan->flows[i], plan);
    return plan;
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->flow_count; i++) {
        struct flow *flow = &plan->flows[i];
        free(flow->name);
        free(flow->moves.list);
        free(flow->moves.sampled);
        json_decref(flow->changes);
    }
    layout_release((struct layout *)plan->before);
    layout_release((struct layout *)plan->after);
    free(plan->flows);
    free(plan);
}
