#include "detect/weights.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"

enum {
    LUCKY_HITS = 2,      /* that odd weights may gain from misplaced keys */
    LARGEST_WHOLE = 100, /* in a ratio */
    WEIGHT_MAX = 1000 * WEIGHT_UNIT,
    WORK_MAX = 150000000, /* keys and points, which make a few seconds */
};

struct fitting {
    const struct sample *sample;
    uint32_t *positions;
    struct guess trial;
    uint64_t work;
};

/* Makes the trial the new `guess` if it has over `margin` more hits. */
static bool keep_if_better(struct fitting *fitting, struct guess *guess, size_t margin)
{
    struct guess *trial = &fitting->trial;
    bool chooses = hash_function_chooses(trial->rules.hasher.function);
    for (size_t i = 0; i < trial->count; i++)
        trial->nodes[i].weight =
            MIN(MAX(trial->nodes[i].weight, 1), chooses ? WEIGHT_UNIT : WEIGHT_MAX);
    if (chooses) {
        free(fitting->positions);
        fitting->positions = guess_hash_keys(trial, fitting->sample);
    }
    struct ring *ring = guess_build_ring(trial);
    trial->hits = guess_count_hits(trial, fitting->sample, ring, fitting->positions);
    ring_free(ring);
    fitting->work += fitting->sample->count;
    for (size_t i = 0; i < trial->count; i++)
        fitting->work += ring_estimate_points(&trial->rules, trial->nodes[i].weight);
    if (trial->hits <= guess->hits + margin)
        return false;
    guess_copy(guess, trial);
    return true;
}

/* The node after the last stands for all of them. */
static bool try_factor(struct fitting *fitting, struct guess *guess, size_t node, double factor)
{
    if (guess->hits == fitting->sample->count || fitting->work > WORK_MAX)
        return false;
    for (size_t i = 0; i < guess->count; i++)
        fitting->trial.nodes[i].weight = (uint64_t)llround(
            (double)guess->nodes[i].weight * (i == node || node == guess->count ? factor : 1));
    return keep_if_better(fitting, guess, 0);
}

static void climb(struct fitting *fitting, struct guess *guess)
{
    static const double steps[] = {2, 1.4, 1.2, 1.1, 1.04, 1.02, 1.01};
    for (size_t step = 0; step < ARRAY_LENGTH(steps);) {
        size_t before = guess->hits;
        for (size_t node = 0; node <= guess->count; node++)
            if (!try_factor(fitting, guess, node, steps[step]))
                try_factor(fitting, guess, node, 1 / steps[step]);
        step += guess->hits == before;
    }
}

/* Tries `rough` times `scale`, in multiples of `unit`. A climb may have stopped a little short. */
static void try_rounded(struct fitting *fitting, struct guess *guess, const struct guess *rough,
                        double scale, uint64_t unit)
{
    static const double nudges[] = {0, 0.3, -0.3};
    for (size_t nudge = 0; nudge < ARRAY_LENGTH(nudges) && fitting->work < 2 * (uint64_t)WORK_MAX;
         nudge++) {
        for (size_t i = 0; i < guess->count; i++) {
            double units = (double)rough->nodes[i].weight * scale / (double)unit + nudges[nudge];
            fitting->trial.nodes[i].weight = unit * (uint64_t)llround(fmax(units, 1));
        }
        keep_if_better(fitting, guess, LUCKY_HITS);
    }
}

/* People write round weights, and only the exact ones place every key. The roundest go first. */
static void round_off(struct fitting *fitting, struct guess *guess, const struct guess *rough)
{
    static const uint64_t units[] = {10000, 1000, 500, 250, 100, 50, 10, 1};
    enum distribution distribution = guess->rules.distribution;
    if (distribution == DISTRIBUTION_KETAMA || distribution == DISTRIBUTION_DALLI) {
        /* Only their ratio counts. */
        uint64_t largest = 1;
        for (size_t i = 0; i < rough->count; i++)
            largest = MAX(largest, rough->nodes[i].weight);
        for (unsigned whole = 2; whole <= LARGEST_WHOLE; whole++)
            try_rounded(fitting, guess, rough, (double)whole * WEIGHT_UNIT / (double)largest,
                        WEIGHT_UNIT);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++)
        try_rounded(fitting, guess, rough, 1, units[i]);
}

static bool has_free_weights(enum distribution distribution)
{
    return distribution == DISTRIBUTION_RING || distribution == DISTRIBUTION_KETAMA ||
           distribution == DISTRIBUTION_CH3 || distribution == DISTRIBUTION_PHP_CONSISTENT ||
           distribution == DISTRIBUTION_DALLI;
}

void weights_fit(struct guess *guess, const struct sample *sample)
{
    if (!has_free_weights(guess->rules.distribution))
        return;
    struct fitting fitting = {.sample = sample, .positions = guess_hash_keys(guess, sample)};
    struct guess rough = {0};
    guess_copy(&fitting.trial, guess);
    guess_copy(&rough, guess);
    climb(&fitting, &rough);
    if (rough.hits > guess->hits)
        round_off(&fitting, guess, &rough);
    guess_free(&rough);
    guess_free(&fitting.trial);
    free(fitting.positions);
}
