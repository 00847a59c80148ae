/* Choosing nodes clockwise from a key: its replicas, or a stand-in for its owner. */
#include "placement/pool.h"
#include "server/server.h"

/* A walk this long is looking for a rare node, which the ring's index finds sooner. */
enum { WALK_STEPS_MAX = 64 };

typedef bool node_filter(const struct node *node, const void *context);

/* The accepted node with the nearest point, at or clockwise from `point`. */
static const struct node *pool_nearest(const struct pool *pool, size_t point, node_filter *accept,
                                       const void *context)
{
    const struct node *nearest = NULL;
    size_t fewest_steps = SIZE_MAX;
    for (size_t i = 0; i < pool->node_count; i++) {
        if (ring_node_point_count(pool->ring, i) == 0 || !accept(&pool->nodes[i], context))
            continue;
        size_t steps = ring_steps_to_node(pool->ring, point, i);
        if (steps < fewest_steps) {
            fewest_steps = steps;
            nearest = &pool->nodes[i];
        }
    }
    return nearest;
}

static inline const struct node *pool_walk(const struct pool *pool, size_t point,
                                           node_filter *accept, const void *context)
{
    for (size_t step = 0; step < WALK_STEPS_MAX; step++) {
        const struct node *node = &pool->nodes[ring_owner(pool->ring, point)];
        if (accept(node, context))
            return node;
        if (++point == ring_point_count(pool->ring))
            point = 0;
    }
    return pool_nearest(pool, point, accept, context);
}

struct choice {
    const struct node **chosen;
    size_t count;
    bool zones_remain;
};

static bool choice_accepts(const struct node *node, const void *context)
{
    const struct choice *choice = context;
    for (size_t i = 0; i < choice->count; i++) {
        const struct node *chosen = choice->chosen[i];
        if (chosen == node || (choice->zones_remain && chosen->zone_id == node->zone_id))
            return false;
    }
    return true;
}

size_t pool_replicas_at(const struct pool *pool, size_t point,
                        const struct node *replicas[REPLICAS_MAX])
{
    size_t wanted = pool->config->replicas;
    if (wanted > pool->owner_count)
        wanted = pool->owner_count;

    /* Each walk starts at the key, since a node passed over for its zone may be next. */
    struct choice choice = {.chosen = replicas};
    for (; choice.count < wanted; choice.count++) {
        choice.zones_remain = choice.count < pool->zone_count;
        replicas[choice.count] = pool_walk(pool, point, choice_accepts, &choice);
    }
    return wanted;
}

size_t pool_replicas(const struct pool *pool, uint32_t position,
                     const struct node *replicas[REPLICAS_MAX])
{
    return pool->ring ? pool_replicas_at(pool, ring_find(pool->ring, position), replicas) : 0;
}

static bool is_elsewhere(const struct node *node, const void *server)
{
    return !server_is_same(node->server, server);
}

const struct node *pool_successor(const struct pool *pool, uint32_t position,
                                  const struct node *owner)
{
    return pool_walk(pool, ring_find(pool->ring, position), is_elsewhere, owner->server);
}
