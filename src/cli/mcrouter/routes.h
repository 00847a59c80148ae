/* Follows mcrouter's route handles, to find the servers that one operation goes to. */
#pragma once

#include "cli/mcrouter/pools.h"

struct operation {
    const char *name;
    enum { OPERATION_READS, OPERATION_DELETES, OPERATION_WRITES } effect;
};

/* Ends with one that has no name. `set` is the first, and `get` the second. */
extern const struct operation mcrouter_operations[];

/* From the surest down. A route within another is never surer than the outer one. */
enum occasion { VISIT_ALWAYS, VISIT_ON_MISS, VISIT_BY_CHANCE, VISIT_ON_ERROR };

struct visit {
    struct sharding sharding;
    enum occasion occasion;
    int line;                /* of the route that sends it there */
    json_int_t failover_ttl; /* in seconds, or 0 */
};

struct visits {
    struct visit *list;
    size_t count;
};

struct shadow {
    struct sharding target;
    const struct destination *source; /* one of the servers whose requests it gets */
    double share;
    int line;
    struct shadow *next;
};

struct router {
    struct document *document;
    json_t *handles; /* by name */
    size_t steps, depth;
    const struct operation *operation;
    struct shadow *shadows; /* that the last operation met, in the file's order */
};

/* What it holds belongs to the document. */
struct router router_new(struct document *document);

/* The result belongs to the document, and means nothing after an error. */
struct visits router_follow(struct router *router, json_t *route,
                            const struct operation *operation);
