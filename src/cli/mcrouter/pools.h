/* The servers of mcrouter's pools, and how a hash spreads keys over them. */
#pragma once

#include "cli/mcrouter/document.h"
#include "ring/points.h"

struct destination {
    const char *address;
    const char *pool;
    int line;
    bool has_tls;
    json_int_t timeout_ms; /* 0 if the pool sets none */
};

/* Servers of which each key has one. With a single server, nothing but that counts. */
struct sharding {
    const struct destination **servers;
    size_t count;
    enum distribution distribution;
    const uint64_t *weights; /* NULL if all are 1 */
};

struct listed_pool {
    const struct destination *servers;
    size_t count;
    json_t *weights; /* or NULL */
};

/*
 * `definition` is an object, or NULL to look `name` up. What is returned belongs to the document.
 */
struct listed_pool pool_read(struct document *document, const char *name, json_t *definition,
                             int line);

/* Sets the distribution and the weights of a sharding that has its count. */
void sharding_read_hash(struct sharding *sharding, struct document *document, const char *function,
                        const json_t *weights, int line);

bool sharding_equals(const struct sharding *a, const struct sharding *b);
