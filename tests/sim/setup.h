/* What a seed has picked: the kind of run, and the proxy's configuration file. */
#pragma once

#include "hazards.h"
#include "machine.h"

/* The second pool takes the keys that begin with "b:", while it exists. */
enum { POOL_COUNT = 2, ACTORS_MAX = 6 };

/* With `uses_name`, the file gives this server by a name and not by its address. */
enum { NAMED_SERVER = 1 };
#define SERVER_NAME "moving.example"

struct pool_setup {
    bool exists;
    unsigned candidates; /* these two have a bit for each server */
    unsigned nodes;
    unsigned weights[SERVER_COUNT];
    const char *distribution;
    unsigned vnodes;
    unsigned replicas;
    uint64_t handover;
    uint64_t failover; /* unless there are replicas */
    bool sweep;        /* if it can */
};

/* What reloads change. */
struct placement_setup {
    struct pool_setup pools[POOL_COUNT];
    bool uses_name;
};

/* Durations are 0 for `off`. */
struct setup {
    unsigned proxy_count;        /* more than one make a group */
    unsigned hazards;            /* that this run meets */
    const struct script *script; /* or NULL: see scripts.h */

    bool has_state_dir;
    bool has_stats;
    unsigned without_meta; /* a bit for each server */
    unsigned actor_count;
    unsigned key_count;

    unsigned workers;
    uint64_t timeout;
    uint64_t deadline;
    uint64_t lease;
    uint64_t max_ttl;
    uint64_t hot_cache;
    size_t record_bytes; /* for missed writes, or 0 for plenty */
    bool auto_flush;
    bool has_zone;
    bool reports_read_errors;
    struct placement_setup placement;
};

extern struct setup setup;

/* `hazards` are those that the run may meet. */
void setup_pick(unsigned hazards);

static inline bool setup_has(unsigned hazards)
{
    return setup.hazards & hazards;
}

static inline bool setup_is_group(void)
{
    return setup.proxy_count > 1;
}

/* A proxy that runs alone, and throughout, needs no server to remember anything. */
static inline bool setup_needs_shared_server(void)
{
    return setup_is_group() || setup_has(HAZARD_STOPS | HAZARD_KILLS);
}

/* Each picks one setting of the pool anew. */
void setup_pick_distribution(struct pool_setup *pool);
void setup_pick_replicas(struct pool_setup *pool);
void setup_pick_handover(struct pool_setup *pool);

/* A sweep needs a hand-over, and servers that no other pool uses. */
bool pool_setup_sweeps(const struct pool_setup *pool);

/* The number of one of the servers in `servers`, which must not be empty. */
unsigned pick_server(unsigned servers);

struct bytes setup_write_file(const struct placement_setup *placement, unsigned process);
