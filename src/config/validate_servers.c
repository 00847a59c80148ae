#include "config/validate_servers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"

enum { RING_POINTS_ADVISED = 1 << 22 };

struct roster {
    struct source *source;
    const struct pool_config *pool;
    const struct section *section;
    struct ring_node *nodes;
    uint64_t *points; /* of each server */
};

static void validate_names(const struct roster *roster)
{
    json_t *lines = allocated(json_object());
    json_t *unnamed = allocated(json_object());
    for (size_t i = 0; i < roster->pool->server_count; i++) {
        const struct server_config *server = &roster->pool->servers[i];
        const char *name = roster->nodes[i].name;
        /* The same line twice is reported once, as a repeated address. */
        if (!server->name && line_claim(unnamed, server->address.text, server->line) >= 0)
            continue;
        int earlier = line_claim(lines, name, server->line);
        if (earlier >= 0)
            report_error(roster->source, server->line,
                         "the name \"%s\" is already used" ON_LINE_FORMAT
                         ": give each server its own name=",
                         name, ON_LINE(earlier));
    }
    json_decref(lines);
    json_decref(unnamed);
}

static void validate_weight(const struct roster *roster, const struct server_config *server)
{
    enum distribution distribution = roster->pool->placement.distribution;
    if (distribution == DISTRIBUTION_MODULA && server->weight % WEIGHT_UNIT)
        report_error(roster->source, server->line,
                     "modula gives a server one slot for each unit of weight: make it a whole "
                     "number");
    if (distribution == DISTRIBUTION_KETAMA_UNWEIGHTED && server->weight &&
        server->weight != WEIGHT_UNIT)
        report_error(roster->source, server->line,
                     "ketama_unweighted has no weights but 0 and 1: remove it, or use "
                     "distribution = ketama");
}

/* Returns whether the ring can be built. */
static bool validate_size(const struct roster *roster)
{
    const struct pool_config *pool = roster->pool;
    bool ring = pool->placement.distribution == DISTRIBUTION_RING;
    uint64_t total = pool->discover ? ring_estimate_points(&pool->placement, WEIGHT_UNIT) : 0;
    for (size_t i = 0; i < pool->server_count; i++) {
        total += roster->points[i] =
            ring_estimate_points(&pool->placement, pool->servers[i].weight);
        if (total > RING_POINTS_MAX) {
            report_error(roster->source, pool->servers[i].line,
                         "this server takes pool \"%s\" past its limit of %d points: scale the "
                         "weights down%s",
                         pool->name, RING_POINTS_MAX, ring ? ", or lower vnodes" : "");
            return false;
        }
    }
    if (ring && total > RING_POINTS_ADVISED)
        report_warning(roster->source, section_line(roster->section, "vnodes"),
                       "pool \"%s\" has %" PRIu64 " of at most %d points, and rescaling weights or "
                       "vnodes later will move keys: scale them down now if it will grow",
                       pool->name, total, RING_POINTS_MAX);
    return true;
}

/* A server's points under ketama depend on all the weights, and may round down to none. */
static void count_ketama_points(const struct roster *roster)
{
    const struct pool_config *pool = roster->pool;
    struct ring *ring = ring_build(&pool->placement, roster->nodes, pool->server_count);
    for (size_t i = 0; ring && i < pool->server_count; i++)
        roster->points[i] = ring_node_point_count(ring, i);
    ring_free(ring);
}

static void validate_owners(const struct roster *roster)
{
    const struct pool_config *pool = roster->pool;
    json_t *named_zones = allocated(json_object());
    size_t owners = 0;
    size_t zones = 0; /* a server without one is a zone of its own */
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct server_config *server = &pool->servers[i];
        if (roster->points[i]) {
            owners++;
            zones += !server->zone || line_claim(named_zones, server->zone, server->line) < 0;
        } else if (server->weight) {
            report_warning(roster->source, server->line,
                           "this weight is too small for one point, so the server owns no keys: "
                           "raise it");
        }
    }
    json_decref(named_zones);

    int replicas_line = section_line(roster->section, "replicas");
    if (pool->discover)
        return;
    if (!owners)
        report_error(roster->source, roster->section->line,
                     "pool \"%s\" has no server that can own a key: %s", pool->name,
                     pool->server_count ? "give one a larger weight"
                                        : "add server = HOST:PORT, or discover");
    else if (pool->replicas > owners)
        report_error(roster->source, replicas_line,
                     "replicas = %u needs as many servers that can own keys, and pool \"%s\" has "
                     "%zu: add servers or lower replicas",
                     pool->replicas, pool->name, owners);
    else if (pool->replicas > zones)
        report_warning(roster->source, replicas_line,
                       "%u replicas in %zu zone%s put two copies of a key in one zone: spread the "
                       "servers over more zones",
                       pool->replicas, zones, zones == 1 ? "" : "s");
}

void validate_servers(struct source *source, const struct pool_config *pool,
                      const struct section *section)
{
    struct roster roster = {source, pool, section,
                            xcalloc(pool->server_count, sizeof *roster.nodes),
                            xcalloc(pool->server_count, sizeof *roster.points)};
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct server_config *server = &pool->servers[i];
        roster.nodes[i] = (struct ring_node){config_server_name(pool, server), server->weight};
        validate_weight(&roster, server);
    }
    validate_names(&roster);
    if (!section->flawed && validate_size(&roster)) {
        if (pool->placement.distribution == DISTRIBUTION_KETAMA)
            count_ketama_points(&roster);
        validate_owners(&roster);
    }

    for (size_t i = 0; i < pool->server_count; i++)
        free((char *)roster.nodes[i].name);
    free(roster.nodes);
    free(roster.points);
}
