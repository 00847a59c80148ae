#include "detect/guess.h"

#include <stdlib.h>

#include "base/alloc.h"

static void allocate(struct guess *guess)
{
    guess->nodes = xcalloc(guess->count, sizeof *guess->nodes);
    guess->node_of = xcalloc(guess->count, sizeof *guess->node_of);
    guess->rules.hasher.nodes = guess->nodes;
    guess->rules.hasher.node_count = guess->count;
}

void guess_init(struct guess *guess, const struct pool_config *pool, enum distribution distribution)
{
    *guess = (struct guess){.rules = pool->placement, .count = pool->server_count};
    guess->rules.distribution = distribution;
    guess->rules.hasher.replicas = 1;
    allocate(guess);
    for (size_t i = 0; i < guess->count; i++) {
        const struct server_config *server = &pool->servers[i];
        guess->node_of[i] = i;
        guess->nodes[i] =
            (struct ring_node){server->name ? xstrdup(server->name)
                                            : config_default_name(distribution, &server->address),
                               WEIGHT_UNIT};
    }
}

void guess_free(struct guess *guess)
{
    for (size_t i = 0; i < guess->count; i++)
        guess_set_name(guess, i, NULL);
    free(guess->rules.hasher.skip_prefix);
    free(guess->nodes);
    free(guess->node_of);
}

void guess_copy(struct guess *to, const struct guess *from)
{
    guess_free(to);
    *to = *from;
    allocate(to);
    const char *prefix = from->rules.hasher.skip_prefix;
    to->rules.hasher.skip_prefix = prefix ? xstrdup(prefix) : NULL;
    for (size_t i = 0; i < from->count; i++) {
        to->nodes[i] = (struct ring_node){xstrdup(from->nodes[i].name), from->nodes[i].weight};
        to->node_of[i] = from->node_of[i];
    }
}

void guess_set_name(struct guess *guess, size_t node, char *name)
{
    free((void *)guess->nodes[node].name);
    guess->nodes[node].name = name;
}

struct ring *guess_build_ring(const struct guess *guess)
{
    uint64_t points = 0;
    for (size_t i = 0; i < guess->count; i++)
        points += ring_estimate_points(&guess->rules, guess->nodes[i].weight);
    return points <= RING_POINTS_MAX ? ring_build(&guess->rules, guess->nodes, guess->count) : NULL;
}

uint32_t *guess_hash_keys(const struct guess *guess, const struct sample *sample)
{
    uint32_t *positions = xcalloc(sample->count, sizeof *positions);
    for (size_t i = 0; i < sample->count; i++)
        positions[i] =
            key_position(&guess->rules.hasher, sample->keys[i].text, sample->keys[i].length);
    return positions;
}

double guess_score(const struct guess *guess, const struct sample *sample)
{
    double misses = (double)(sample->count - guess->hits);
    unsigned replicas = guess->rules.hasher.replicas;
    if (replicas > 1)
        misses *= (double)(guess->count - 1) / (double)(guess->count - replicas);
    return (double)sample->count - misses;
}

size_t guess_count_hits(const struct guess *guess, const struct sample *sample,
                        const struct ring *ring, const uint32_t *positions)
{
    size_t hits = 0;
    for (size_t i = 0; ring && i < sample->count; i++)
        hits += guess_is_hit(guess, sample->keys[i].server,
                             ring_owner(ring, ring_find(ring, positions[i])));
    return hits;
}
