#include "placement/rings.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "base/alloc.h"

struct shared_ring {
    struct ring *ring;
    uint64_t recipe;
    unsigned references;
    LIST_ENTRY(shared_ring) entry;
};

static LIST_HEAD(, shared_ring) rings;

static uint64_t recipe_of(const struct placement_rules *rules, const struct ring_node *nodes,
                          size_t count)
{
    const uint64_t settings[] = {rules->distribution, rules->vnodes,
                                 key_hasher_fingerprint(&rules->hasher)};
    uint64_t sum = XXH3_64bits(settings, sizeof settings);
    for (size_t i = 0; i < count; i++) {
        sum = XXH3_64bits_withSeed(nodes[i].name, strlen(nodes[i].name), sum);
        sum = XXH3_64bits_withSeed(&nodes[i].weight, sizeof nodes[i].weight, sum);
    }
    return sum;
}

struct ring *rings_acquire(const struct placement_rules *rules, const struct ring_node *nodes,
                           size_t count)
{
    uint64_t recipe = recipe_of(rules, nodes, count);
    struct shared_ring *shared;
    LIST_FOREACH (shared, &rings, entry) {
        if (shared->recipe == recipe) {
            shared->references++;
            return shared->ring;
        }
    }
    struct ring *ring = ring_build(rules, nodes, count);
    if (ring) {
        shared = xmalloc(sizeof *shared);
        *shared = (struct shared_ring){.ring = ring, .recipe = recipe, .references = 1};
        LIST_INSERT_HEAD(&rings, shared, entry);
    }
    return ring;
}

void rings_release(struct ring *ring)
{
    struct shared_ring *shared;
    LIST_FOREACH (shared, &rings, entry)
        if (shared->ring == ring)
            break;
    if (!shared || --shared->references > 0)
        return;
    LIST_REMOVE(shared, entry);
    ring_free(ring);
    free(shared);
}
