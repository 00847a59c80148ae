/* A plan as JSON, and as a line for the log. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "plan/plan.h"

/* Reshuffling 1,000 servers makes a million moves, which as JSON would take most of a gigabyte. */
enum { MOVES_LISTED_MAX = 1 << 16 };

static int compare_moves(const void *left_move, const void *right_move)
{
    const struct move *left = left_move;
    const struct move *right = right_move;
    if (left->share != right->share)
        return left->share > right->share ? -1 : 1;
    if (left->from != right->from)
        return left->from < right->from ? -1 : 1;
    return left->to < right->to ? -1 : left->to > right->to;
}

const struct move *flow_sorted_moves(const struct flow *flow)
{
    if (flow->moves.count > 0)
        qsort(flow->moves.list, flow->moves.count, sizeof *flow->moves.list, compare_moves);
    return flow->moves.list;
}

static json_t *moves_to_json(const struct flow *flow, size_t count)
{
    json_t *array = allocated(json_array());
    const struct move *moves = flow_sorted_moves(flow);
    for (const struct move *move = moves; flow->before && count-- > 0; move++)
        json_array_append_new(
            array, allocated(json_pack("{ss ss? sf}", "from", flow->before->nodes[move->from].name,
                                       "to", flow_destination(flow, move), "share", move->share)));
    return array;
}

static json_t *flow_to_json(const struct flow *flow)
{
    size_t listed = MIN(flow->moves.count, MOVES_LISTED_MAX);
    json_t *object = json_pack("{ss so so sb ss? ss? sO so}", "name", flow->name, "moved",
                               flow->unknown ? json_null() : json_real(flow->moved), "cold",
                               flow->unknown ? json_null() : json_real(flow->cold), "sampled",
                               flow->moves.sampled != NULL, "from_pool",
                               flow->before ? flow->before->config->name : NULL, "to_pool",
                               flow->after ? flow->after->config->name : NULL, "changes",
                               flow->changes, "moves", moves_to_json(flow, listed));
    if (listed < flow->moves.count)
        put_count(object, "moves_omitted", flow->moves.count - listed);
    return object;
}

json_t *plan_to_json(const struct plan *plan)
{
    json_t *pools = allocated(json_array());
    for (size_t i = 0; i < plan->flow_count; i++)
        json_array_append_new(pools, flow_to_json(&plan->flows[i]));
    return allocated(json_pack("{so}", "pools", pools));
}

static void flow_summarize(const struct flow *flow, FILE *out)
{
    fprintf(out, "pool %s: ", flow->name);
    FOR_EACH_ELEMENT (phrase, flow->changes)
        fprintf(out, "%s; ", json_string_value(phrase));
    fprintf(out, "%.1f%% of keys moved%s", 100 * flow->moved,
            flow->moves.sampled ? " (sampled)" : "");
    if (flow->cold > 0)
        fprintf(out, ", and %.1f%% %s", 100 * flow->cold, flow_cold_phrase(flow));
}

char *plan_summary(const struct plan *plan)
{
    char *summary;
    size_t length;
    FILE *out = allocated(open_memstream(&summary, &length));
    size_t changed = 0;
    for (size_t i = 0; i < plan->flow_count; i++) {
        const struct flow *flow = &plan->flows[i];
        if (json_array_size(flow->changes) == 0 && flow->moves.count == 0)
            continue;
        fputs(changed++ ? "; " : "", out);
        flow_summarize(flow, out);
    }
    if (changed == 0)
        fputs("no server changed; 0.0% of keys moved", out);
    fclose(out);
    return summary;
}
