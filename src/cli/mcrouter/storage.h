/*
 * Where an mcrouter route keeps its keys, provided that one pool can keep them in the same places.
 */
#pragma once

#include "cli/mcrouter/routes.h"
#include "config/config.h"

struct storage {
    struct sharding copies[REPLICAS_MAX]; /* all of one size, in the order of reading */
    size_t copy_count;                    /* 0 for a route that leads nowhere */
    json_int_t failover_ttl;              /* in seconds; 0 for no failover */
    struct shadow *shadows;
    int line;
};

/* `route` may be NULL. Reports what one pool would do differently. */
struct storage storage_of(struct router *router, json_t *route);

bool storage_has(const struct storage *storage, const struct destination *server);
bool storage_equals(const struct storage *a, const struct storage *b);
