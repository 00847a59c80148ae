/* What share of the keys moves between two layouts, and from where to where. */
#pragma once

#include "base/json.h"
#include "placement/layout.h"
#include "plan/moves.h"

/* The keys that go from one pool to another, or more usually stay in the same pool. */
struct flow {
    char *name; /* of the pool; `OLD -> NEW` where neither name alone would be unique */
    const struct pool *before; /* NULL when no pool took the keys */
    const struct pool *after;  /* NULL when no pool takes them */
    const char *prefix;        /* that starts some of the keys */
    bool unknown;              /* a pool is `undiscovered`, so nothing was worked out */
    double moved;
    double cold;        /* the keys that stay with a name which has another address */
    struct moves moves; /* between different servers only */
    json_t *changes;    /* an array of phrases, such as "added a, b" */
    const char *advice; /* how to keep the hits of the moved keys, or NULL */
};

struct plan {
    const struct layout *before;
    const struct layout *after;
    struct flow *flows;
    size_t flow_count;
};

/* Main thread. The plan retains the layouts. */
struct plan *plan_compute(const struct layout *before, const struct layout *after);
void plan_free(struct plan *plan);

/* A new reference to what `mcring plan --json` prints. */
json_t *plan_to_json(const struct plan *plan);

/* For the log: the servers added, removed and changed, and the share moved. The caller frees it. */
char *plan_summary(const struct plan *plan);

/* The words that follow the share that goes cold. */
static inline const char *flow_cold_phrase(const struct flow *flow)
{
    return flow->after->config->handover ? "go cold if their old server is gone" : "go cold";
}

/* Sorts the flow's moves, the largest first, and returns them. */
const struct move *flow_sorted_moves(const struct flow *flow);

/* NULL when the move leaves its keys with no server. */
static inline const char *flow_destination(const struct flow *flow, const struct move *move)
{
    return flow->after && flow->after->ring ? flow->after->nodes[move->to].name : NULL;
}
