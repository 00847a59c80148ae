#include "detect/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "detect/order.h"

#define FITTING_SHARE 0.75
enum {
    TELLING_KEYS = 20, /* enough to judge one server or one slot by */
    LOG_OF_ODDS = 25,  /* against a lucky fit; far more than there are guesses */
};

/* By Chernoff's bound. Luck may use the fullest server, and any order of the servers. */
static bool may_be_luck(const struct guess *guess, const struct sample *sample)
{
    size_t fullest = 0;
    for (size_t i = 0; i < guess->count; i++)
        fullest = MAX(fullest, sample->servers[i].key_count);
    double count = (double)sample->count, hits = (double)guess->hits, misses = count - hits;
    double chance = (double)fullest * guess->rules.hasher.replicas / count;
    if (hits <= chance * count)
        return true;
    double surprise = hits * log(hits / count / chance) +
                      (misses > 0 ? misses * log(misses / count / (1 - chance)) : 0);
    return surprise < LOG_OF_ODDS + lgamma((double)guess->count + 1);
}

/* A server that the user has left out looks like more weight on its neighbour. */
static bool has_vacant_slot(const struct guess *guess, const struct ring *ring,
                            const size_t *point_hits, const size_t *node_hits)
{
    /* Under a tag, the keys need not spread evenly. */
    if (!order_is_row(guess->rules.distribution) || guess->rules.hasher.tag[0])
        return false;
    for (size_t slot = 0; slot < ring_point_count(ring); slot++) {
        size_t owner = ring_owner(ring, slot);
        size_t usual = node_hits[owner] / ring_node_point_count(ring, owner);
        if (usual >= TELLING_KEYS && point_hits[slot] < usual / TELLING_KEYS)
            return true;
    }
    return false;
}

static char *find_local_doubt(const struct guess *guess, const struct sample *sample)
{
    struct ring *ring = guess_build_ring(guess);
    uint32_t *positions = guess_hash_keys(guess, sample);
    size_t *point_hits = xcalloc(ring_point_count(ring), sizeof *point_hits);
    size_t *node_hits = xcalloc(guess->count, sizeof *node_hits);
    for (size_t i = 0; i < sample->count; i++) {
        size_t point = ring_find(ring, positions[i]), server = sample->keys[i].server;
        bool is_hit = guess_is_hit(guess, server, ring_owner(ring, point));
        point_hits[point] += is_hit;
        node_hits[guess->node_of[server]] += is_hit;
    }
    char *doubt = NULL;
    for (size_t i = 0; !doubt && i < guess->count; i++) {
        size_t count = sample->servers[i].key_count;
        if (count >= TELLING_KEYS && node_hits[guess->node_of[i]] < count / 3)
            doubt = xasprintf("Most keys on %s do not fit: check that it is in this pool, and "
                              "written as the clients have it",
                              sample->pool->servers[i].address.text);
    }
    if (!doubt && has_vacant_slot(guess, ring, point_hits, node_hits))
        doubt = xstrdup("A part of the keys is on none of these servers: give all of the pool's");
    free(node_hits);
    free(point_hits);
    free(positions);
    ring_free(ring);
    return doubt;
}

char *verdict_find_doubt(const struct guess *guess, const struct sample *sample)
{
    if (guess_score(guess, sample) < FITTING_SHARE * (double)sample->count)
        return xstrdup("Give all the servers of one pool, written as the clients have them. If "
                       "they have names, write 'ADDRESS name=NAME'");
    if (guess->count > 1 && may_be_luck(guess, sample))
        return xstrdup("That could be luck: the servers need more keys each");
    return find_local_doubt(guess, sample);
}
