/* A ring lookup against a classic ketama lookup (MD5, then a binary search), hashes included. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "ring/ring.h"

enum { KEY_COUNT = 1 << 20, KEY_LENGTH = 20, ROUNDS = 5, VNODES = 4096 };

typedef size_t lookup_function(const struct ring *ring, const struct key_hasher *hasher,
                               const char *key);

static char keys[KEY_COUNT][KEY_LENGTH + 1];
static volatile size_t sink;

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static size_t indexed_lookup(const struct ring *ring, const struct key_hasher *hasher,
                             const char *key)
{
    return ring_owner(ring, ring_find(ring, key_position(hasher, key, KEY_LENGTH)));
}

static size_t classic_lookup(const struct ring *ring, const struct key_hasher *hasher,
                             const char *key)
{
    uint32_t position = hash_bytes(hasher, key, KEY_LENGTH);
    const struct ring_point *first = ring->points;
    for (size_t count = ring_point_count(ring); count > 0;) {
        size_t half = count / 2;
        if (first[half].position < position) {
            first += half + 1;
            count -= half + 1;
        } else {
            count = half;
        }
    }
    return first < ring->points + ring_point_count(ring) ? first->owner : ring->points->owner;
}

/* The best round's nanoseconds for each key. With `chained`, no lookup overlaps the one before. */
static double time_lookups(lookup_function *lookup, const struct ring *ring,
                           const struct key_hasher *hasher, bool chained)
{
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        size_t owner = 0;
        double start = cpu_seconds();
        if (chained) {
            for (size_t i = 0; i < KEY_COUNT; i++)
                owner = lookup(ring, hasher, keys[i ^ (owner & 1)]);
        } else {
            for (size_t i = 0; i < KEY_COUNT; i++)
                owner += lookup(ring, hasher, keys[i]);
        }
        best = fmin(best, cpu_seconds() - start);
        sink = owner;
    }
    return best * 1e9 / KEY_COUNT;
}

static void compare(size_t server_count)
{
    struct ring_node *nodes = xcalloc(server_count, sizeof *nodes);
    for (size_t i = 0; i < server_count; i++)
        nodes[i] =
            (struct ring_node){xasprintf("10.0.%zu.%zu:11211", i / 250, i % 250), WEIGHT_UNIT};

    struct placement_rules ours = {
        DISTRIBUTION_RING, VNODES, {.function = hash_function_find("xxh3")}};
    struct placement_rules classic = {
        DISTRIBUTION_KETAMA, 0, {.function = hash_function_find("md5")}};
    double start = cpu_seconds();
    struct ring *ring = ring_build(&ours, nodes, server_count);
    double build_ms = (cpu_seconds() - start) * 1e3;
    struct ring *ketama = ring_build(&classic, nodes, server_count);

    printf("| %zu | %.1f", server_count, build_ms);
    for (int chained = 0; chained <= 1; chained++) {
        double ring_ns = time_lookups(indexed_lookup, ring, &ours.hasher, chained);
        double ketama_ns = time_lookups(classic_lookup, ketama, &classic.hasher, chained);
        printf(" | %.0f / %.0f = %.2f", ring_ns, ketama_ns, ring_ns / ketama_ns);
    }
    puts(" |");

    ring_free(ring);
    ring_free(ketama);
    for (size_t i = 0; i < server_count; i++)
        free((char *)nodes[i].name);
    free(nodes);
}

int main(void)
{
    for (size_t i = 0; i < KEY_COUNT; i++)
        snprintf(keys[i], sizeof keys[i], "user:%07zu:profile", i);
    puts("| Servers | Ring build, ms | Back to back, ring ns / ketama ns | One at a time |");
    puts("| --- | --- | --- | --- |");
    for (size_t server_count = 10; server_count <= 1000; server_count *= 10)
        compare(server_count);
    return 0;
}
