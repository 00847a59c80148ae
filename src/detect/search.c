#include "detect/search.h"

#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "detect/key_parts.h"
#include "detect/names.h"
#include "detect/order.h"
#include "detect/weights.h"

enum {
    SCREENING_KEYS = 500,
    SCREENING_KEYS_OF_EACH = 10,
    SPARE_SLOTS = 300, /* beyond two for each server, that weights may add to a row */
    SPELLINGS_MAX = 16,
    FINALISTS = 3,
};
#define CONVINCING_SHARE 0.9

struct search {
    const struct sample *sample;
    struct sample few;
    struct key_parts parts;
    struct guess leaders[DISTRIBUTION_COUNT];
    bool is_settled; /* a leader places all of the few */
};

/* The hash that comes with the distribution, or each that needs no secret. NULL past the last. */
static const struct hash_function *hash_at(enum distribution distribution, size_t index)
{
    if (distribution_hash(distribution))
        return index == 0 ? distribution_hash(distribution) : NULL;
    for (size_t i = 0; hash_function_at(i); i++)
        if (hash_function_at(i) != hash_function_find("siphash") && index-- == 0)
            return hash_function_at(i);
    return NULL;
}

static void fit_row(struct guess *guess, const struct sample *sample, const uint32_t *positions)
{
    /* The clients that skip a prefix have no weights here. */
    size_t most = guess->rules.hasher.skip_prefix ? guess->count : 2 * guess->count + SPARE_SLOTS;
    uint32_t best = (uint32_t)guess->count;
    size_t best_hits = 0;
    for (uint32_t slot_count = best; slot_count <= most && best_hits < sample->count;
         slot_count++) {
        order_fit_row(guess, sample, positions, slot_count);
        if (guess->hits > best_hits) {
            best = slot_count;
            best_hits = guess->hits;
        }
    }
    order_fit_row(guess, sample, positions, best);
}

/* Sets the hits, and the order where that counts. */
static void measure(struct guess *guess, const struct sample *sample, const struct ring *ring)
{
    enum distribution distribution = guess->rules.distribution;
    uint32_t *positions = guess_hash_keys(guess, sample);
    if (order_is_row(distribution)) {
        fit_row(guess, sample, positions);
    } else {
        if (ring && (guess->is_numbered || order_ignores_names(distribution)))
            order_match_nodes(guess, sample, ring, positions);
        guess->hits = guess_count_hits(guess, sample, ring, positions);
    }
    free(positions);
}

/* `other` may be zeros. */
static bool beats(const struct guess *guess, const struct guess *other, const struct sample *sample)
{
    return !other->count || guess_score(guess, sample) > guess_score(other, sample);
}

static void screen_parts(struct search *search, struct guess *guess, const struct ring *ring)
{
    struct guess *leader = &search->leaders[guess->rules.distribution];
    for (size_t i = 0; i < search->parts.count && !search->is_settled; i++) {
        const struct key_part *part = &search->parts.list[i];
        /* The clients that skip a prefix take no names. */
        if (!part->is_common || (guess->is_numbered && *part->prefix))
            continue;
        key_part_apply(part, guess);
        measure(guess, &search->few, ring);
        if (beats(guess, leader, &search->few))
            guess_copy(leader, guess);
        search->is_settled = guess->hits == search->few.count;
    }
}

static void screen_hashes(struct search *search, struct guess *guess)
{
    enum distribution distribution = guess->rules.distribution;
    struct ring *ring = NULL;
    for (size_t i = 0; hash_at(distribution, i) && !search->is_settled; i++) {
        guess->rules.hasher.function = hash_at(distribution, i);
        if (i == 0 || distribution == DISTRIBUTION_KETAMA_UNWEIGHTED) {
            ring_free(ring);
            ring = guess_build_ring(guess);
        }
        screen_parts(search, guess, ring);
    }
    ring_free(ring);
}

/* Most spellings come to the same names. */
static void screen_spellings(struct search *search, struct guess *guess)
{
    uint64_t digests[SPELLINGS_MAX] = {0};
    for (size_t i = 0; i < SPELLINGS_MAX && names_spell(guess, search->sample, i); i++) {
        for (const struct ring_node *node = guess->nodes; node < guess->nodes + guess->count;
             node++)
            digests[i] = XXH3_64bits_withSeed(node->name, strlen(node->name), digests[i]);
        bool is_new = true;
        for (size_t j = 0; j < i; j++)
            is_new &= digests[j] != digests[i];
        if (is_new)
            screen_hashes(search, guess);
    }
}

static void screen_distribution(struct search *search, enum distribution distribution)
{
    struct guess guess;
    guess_init(&guess, search->sample->pool, distribution);
    unsigned *replicas = &guess.rules.hasher.replicas;
    if (distribution == DISTRIBUTION_CH3_REPLICATED) {
        for (*replicas = 2; *replicas <= REPLICAS_MAX && *replicas < guess.count; ++*replicas)
            if (guess.count % *replicas == 0)
                screen_hashes(search, &guess);
    } else if (order_ignores_names(distribution)) {
        screen_hashes(search, &guess);
    } else {
        /* In PHP, equal weights of 100 place few keys as weights of 1 do. */
        uint64_t most = distribution == DISTRIBUTION_PHP_CONSISTENT ? 100 : 1;
        for (uint64_t weight = 1; weight <= most; weight *= 10) {
            for (size_t i = 0; i < guess.count; i++)
                guess.nodes[i].weight = weight * WEIGHT_UNIT;
            screen_spellings(search, &guess);
        }
    }
    guess_free(&guess);
}

static void screen_numbered(struct search *search, enum distribution distribution)
{
    struct guess guess;
    guess_init(&guess, search->sample->pool, distribution);
    for (size_t i = 0; names_number(&guess, i); i++)
        screen_hashes(search, &guess);
    guess_free(&guess);
}

/* A tag that few keys have shows only in the whole sample. */
static void refine(const struct search *search, struct guess *guess)
{
    const struct sample *sample = search->sample;
    struct ring *ring = guess_build_ring(guess);
    measure(guess, sample, ring);
    ring_free(ring);
    if (guess->hits < sample->count)
        weights_fit(guess, sample);

    ring = guess_build_ring(guess);
    struct guess trial = {0};
    guess_copy(&trial, guess);
    for (size_t i = 0; i < search->parts.count && guess->hits < sample->count; i++) {
        key_part_apply(&search->parts.list[i], &trial);
        uint32_t *positions = guess_hash_keys(&trial, sample);
        trial.hits = guess_count_hits(&trial, sample, ring, positions);
        if (trial.hits > guess->hits)
            guess_copy(guess, &trial);
        free(positions);
    }
    guess_free(&trial);
    ring_free(ring);
}

static bool is_convincing(const struct guess *guess, const struct sample *sample)
{
    return guess_score(guess, sample) >= CONVINCING_SHARE * (double)sample->count;
}

/* Refines the best leaders, and forgets all of them. */
static void hold_final(struct search *search, struct guess *best)
{
    struct guess *end = search->leaders + DISTRIBUTION_COUNT;
    for (size_t i = 0; i < DISTRIBUTION_COUNT; i++) {
        struct guess *next = NULL;
        for (struct guess *leader = search->leaders; leader < end; leader++)
            if (leader->count && (!next || beats(leader, next, &search->few)))
                next = leader;
        if (!next)
            break;
        if (i < FINALISTS && !is_convincing(best, search->sample)) {
            refine(search, next);
            if (beats(next, best, search->sample))
                guess_copy(best, next);
        }
        guess_free(next);
        *next = (struct guess){0};
    }
    search->is_settled = false;
}

struct guess search_placement(const struct sample *sample)
{
    struct search search = {.sample = sample, .few = *sample, .parts = key_parts_find(sample)};
    search.few.count = MIN(
        sample->count, MAX(SCREENING_KEYS, SCREENING_KEYS_OF_EACH * sample->pool->server_count));
    struct guess best = {0};
    for (enum distribution distribution = 0; distribution < DISTRIBUTION_COUNT; distribution++)
        screen_distribution(&search, distribution);
    hold_final(&search, &best);
    if (!is_convincing(&best, sample)) {
        /* Only twemproxy and mcring let people name servers. */
        screen_numbered(&search, DISTRIBUTION_KETAMA);
        screen_numbered(&search, DISTRIBUTION_RING);
        hold_final(&search, &best);
    }
    free(search.parts.list);
    return best;
}
