/* A placement that may have filled the servers, and how many sampled keys bear it out. */
#pragma once

#include "detect/sample.h"

/* It owns its arrays, its nodes' names and its hasher's prefix. */
struct guess {
    struct placement_rules rules;
    struct ring_node *nodes; /* as many as there are servers, in the order of a file's lines */
    size_t *node_of;         /* each server */
    size_t count;
    bool is_numbered; /* the names say nothing of which server has them */
    size_t hits;
};

/* The pool's servers as they are given, under another distribution. */
void guess_init(struct guess *guess, const struct pool_config *pool,
                enum distribution distribution);
void guess_free(struct guess *guess);

/* `to` is a guess, or zeros. */
void guess_copy(struct guess *to, const struct guess *from);

/* Takes over `name`. */
void guess_set_name(struct guess *guess, size_t node, char *name);

/* NULL if no node gets a point, or if no file could have so many. */
struct ring *guess_build_ring(const struct guess *guess);

/* Each key's position, for the caller to free. */
uint32_t *guess_hash_keys(const struct guess *guess, const struct sample *sample);

static inline bool guess_is_hit(const struct guess *guess, size_t server, size_t owner)
{
    return guess->node_of[server] - owner < guess->rules.hasher.replicas;
}

/* Its hits, less the advantage that replicas give. Guesses are compared by this. */
double guess_score(const struct guess *guess, const struct sample *sample);

/* `ring` may be NULL. */
size_t guess_count_hits(const struct guess *guess, const struct sample *sample,
                        const struct ring *ring, const uint32_t *positions);
