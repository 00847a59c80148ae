#include "config/validate.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"

enum { RING_POINTS_ADVISED = 1 << 22 };

struct pool_check {
    const struct pool_config *pool;
    const struct section *section;
    struct ring_node *nodes;
    uint64_t *points; /* of each server */
};

static void validate_names(const struct pool_check *check)
{
    json_t *lines = allocated(json_object());
    json_t *unnamed = allocated(json_object());
    for (size_t i = 0; i < check->pool->server_count; i++) {
        const struct server_config *server = &check->pool->servers[i];
        const char *name = check->nodes[i].name;
        /* The same line twice is reported once, as a repeated address. */
        if (!server->name && line_claim(unnamed, server->address.text, server->line) >= 0)
            continue;
        int earlier = line_claim(lines, name, server->line);
        if (earlier >= 0)
            report_error(check->section->source, server->line,
                         "the name \"%s\" is already used" ON_LINE_FORMAT
                         ": give each server its own name=",
                         name, ON_LINE(earlier));
    }
    json_decref(lines);
    json_decref(unnamed);
}

/* NULL, or a phrase that follows the distribution's name. */
static const char *weight_fault(enum distribution distribution, uint64_t weight)
{
    if ((distribution == DISTRIBUTION_MODULA || distribution == DISTRIBUTION_MCROUTER_CRC32) &&
        weight % WEIGHT_UNIT)
        return "gives a server one slot for each unit of weight: make it a whole number";
    if (distribution == DISTRIBUTION_CH3 && weight > WEIGHT_UNIT)
        return "has weights from 0 to 1: divide them all by the largest";
    if (distribution == DISTRIBUTION_CH3_REPLICATED && weight != WEIGHT_UNIT)
        return "has no weights: remove it";
    if (distribution == DISTRIBUTION_PYMEMCACHE && weight && weight != WEIGHT_UNIT)
        return "has no weights but 0 and 1: remove it";
    if (distribution == DISTRIBUTION_KETAMA_UNWEIGHTED && weight && weight != WEIGHT_UNIT)
        return "has no weights but 0 and 1: remove it, or use distribution = ketama";
    return NULL;
}

/* Returns whether the ring can be built. */
static bool validate_size(const struct pool_check *check)
{
    const struct pool_config *pool = check->pool;
    bool ring = pool->placement.distribution == DISTRIBUTION_RING;
    uint64_t total = pool->discover ? ring_estimate_points(&pool->placement, WEIGHT_UNIT) : 0;
    for (size_t i = 0; i < pool->server_count; i++) {
        total += check->points[i] = ring_estimate_points(&pool->placement, pool->servers[i].weight);
        if (total > RING_POINTS_MAX) {
            report_error(check->section->source, pool->servers[i].line,
                         "this server takes pool \"%s\" past its limit of %d points: scale the "
                         "weights down%s",
                         pool->name, RING_POINTS_MAX, ring ? ", or lower vnodes" : "");
            return false;
        }
    }
    if (ring && total > RING_POINTS_ADVISED)
        section_warning(check->section, "vnodes",
                        "pool \"%s\" has %" PRIu64 " of at most %d points, and rescaling weights "
                        "or vnodes later will move keys: scale them down now if it will grow",
                        pool->name, total, RING_POINTS_MAX);
    return true;
}

/* Under some distributions a server's points depend on the other servers, and may come to none. */
static void count_points(const struct pool_check *check)
{
    const struct pool_config *pool = check->pool;
    struct ring *ring = ring_build(&pool->placement, check->nodes, pool->server_count);
    for (size_t i = 0; ring && i < pool->server_count; i++)
        check->points[i] = ring_node_point_count(ring, i);
    ring_free(ring);
}

static void validate_owners(const struct pool_check *check)
{
    const struct pool_config *pool = check->pool;
    json_t *named_zones = allocated(json_object());
    size_t owners = 0;
    size_t zones = 0; /* a server without one is a zone of its own */
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct server_config *server = &pool->servers[i];
        if (check->points[i]) {
            owners++;
            zones += !server->zone || line_claim(named_zones, server->zone, server->line) < 0;
        } else if (server->weight) {
            report_warning(check->section->source, server->line,
                           "this weight is too small for one point, so the server owns no keys: "
                           "raise it");
        }
    }
    json_decref(named_zones);

    if (pool->placement.distribution == DISTRIBUTION_CH3_REPLICATED &&
        (pool->discover || pool->server_count % pool->replicas))
        section_error(check->section, "distribution",
                      "ch3_replicated takes the server lines %u at a time, one for each replica: "
                      "list whole sets, without discover",
                      pool->replicas);
    if (pool->discover)
        return;
    if (!owners)
        report_error(check->section->source, check->section->line,
                     "pool \"%s\" has no server that can own a key: %s", pool->name,
                     pool->server_count ? "give one a larger weight"
                                        : "add server = HOST:PORT, or discover");
    else if (pool->replicas > owners)
        section_error(check->section, "replicas",
                      "replicas = %u needs as many servers that can own keys, and pool \"%s\" has "
                      "%zu: add servers or lower replicas",
                      pool->replicas, pool->name, owners);
    else if (pool->replicas > zones)
        section_warning(check->section, "replicas",
                        "%u replicas in %zu zone%s put two copies of a key in one zone: spread the "
                        "servers over more zones",
                        pool->replicas, zones, zones == 1 ? "" : "s");
}

void validate_servers(const struct pool_config *pool, const struct section *section)
{
    enum distribution distribution = pool->placement.distribution;
    struct pool_check check = {pool, section, xcalloc(pool->server_count, sizeof *check.nodes),
                               xcalloc(pool->server_count, sizeof *check.points)};
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct server_config *server = &pool->servers[i];
        check.nodes[i] = (struct ring_node){config_server_name(pool, server), server->weight};
        const char *fault = weight_fault(distribution, server->weight);
        if (fault)
            report_error(section->source, server->line, "%s %s", distribution_names[distribution],
                         fault);
    }
    validate_names(&check);
    if (!section->flawed && validate_size(&check)) {
        if (distribution != DISTRIBUTION_RING)
            count_points(&check);
        validate_owners(&check);
    }

    for (size_t i = 0; i < pool->server_count; i++)
        free((char *)check.nodes[i].name);
    free(check.nodes);
    free(check.points);
}
