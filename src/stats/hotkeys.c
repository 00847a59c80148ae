#include "stats/hotkeys.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "base/alloc.h"

/*
 * Each tick starts by sampling every request, and doubles the gap after every few samples. So a
 * quiet worker counts exactly, and a busy one takes only some 130 samples more than at GAP_MAX.
 */
enum { SLOTS = 1024, GAP_MAX = 32, SAMPLES_PER_GAP = 32, HEAVY_SLOTS = 256 };

/* A slot's score is its key's recent requests, less those of other keys that landed on it. */
#define DECAY_PER_TICK 0.6F
#define SAMPLES_WORTH_SHOWING 1.7F
#define SCORE_HOT 160.0F
#define REQUESTS_PER_SECOND_PER_SCORE ((1 - DECAY_PER_TICK) * SECOND / HOTKEYS_TICK)

/* A rate halves in under 2 s, so a burst of megabytes can still be seen half a minute later. */
#define HEAVY_DECAY_PER_TICK 0.9
#define RATE_PER_BYTE ((1 - HEAVY_DECAY_PER_TICK) * SECOND / HOTKEYS_TICK)
#define RATE_WORTH_SHOWING 1.0

struct slot {
    uint32_t tag;
    float score;
    bool is_named; /* in `keys` */
};

struct detector {
    struct slot slots[SLOTS];
    struct ranked_key keys[SLOTS]; /* apart from the slots, and filled on a key's second sample */
    uint64_t random;
    unsigned gap;     /* the mean number of requests from one sample to the next */
    unsigned samples; /* taken at that gap */
    float weight;     /* the requests that the next sample stands for */

    /* A slot's rate is its key's, less that of lighter requests for other keys that landed on it.
     */
    struct ranked_key heavy[HEAVY_SLOTS];

    struct key_ranking published[KEY_ORDERS];
    LIST_ENTRY(detector) entry;
};

static pthread_mutex_t published_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, detector) detectors;
static _Thread_local struct detector *detector;

_Thread_local unsigned hotkeys_countdown;

void hotkeys_start(void)
{
    detector = xcalloc(1, sizeof *detector);
    detector->random = (uintptr_t)detector;
    detector->gap = 1;
    detector->weight = 1;
    pthread_mutex_lock(&published_mutex);
    LIST_INSERT_HEAD(&detectors, detector, entry);
    pthread_mutex_unlock(&published_mutex);
}

void hotkeys_stop(void)
{
    pthread_mutex_lock(&published_mutex);
    LIST_REMOVE(detector, entry);
    pthread_mutex_unlock(&published_mutex);
    free(detector);
}

static size_t slot_of(uint32_t space, const char *key, size_t length, uint32_t *tag)
{
    uint64_t hash = XXH3_64bits_withSeed(key, length, space);
    *tag = (uint32_t)(hash >> 32);
    return hash % SLOTS;
}

static void schedule_sample(void)
{
    if (detector->gap < GAP_MAX && ++detector->samples % SAMPLES_PER_GAP == 0)
        detector->gap *= 2;
    /* Uneven gaps, so that traffic with a rhythm cannot hide a key between samples. */
    detector->random = detector->random * 6364136223846793005U + 1;
    hotkeys_countdown = (unsigned)(detector->random >> 40) % (2 * detector->gap - 1);
    detector->weight = (float)detector->gap;
}

static void set_key(struct ranked_key *ranked, uint32_t space, const char *key, size_t length)
{
    ranked->space = space;
    ranked->length = (uint8_t)length;
    memcpy(ranked->key, key, length);
}

static bool has_key(const struct ranked_key *ranked, uint32_t space, const char *key, size_t length)
{
    return ranked->space == space && ranked->length == length &&
           memcmp(ranked->key, key, length) == 0;
}

void hotkeys_sample(uint32_t space, const char *key, size_t length)
{
    float weight = detector->weight;
    schedule_sample();

    uint32_t tag;
    size_t index = slot_of(space, key, length, &tag);
    struct slot *slot = &detector->slots[index];
    if (slot->tag == tag) {
        slot->score += weight;
        slot->is_named = true;
        set_key(&detector->keys[index], space, key, length);
    } else if (slot->score > weight) {
        slot->score -= weight;
    } else {
        *slot = (struct slot){.tag = tag, .score = weight};
    }
}

bool hotkeys_is_hot(uint32_t space, const char *key, size_t length)
{
    uint32_t tag;
    const struct slot *slot = &detector->slots[slot_of(space, key, length, &tag)];
    return slot->tag == tag && slot->score >= SCORE_HOT;
}

void hotkeys_note_value(const struct command *command, const struct peer *client, uint32_t size,
                        uint64_t weight)
{
    uint64_t hash = XXH3_64bits_withSeed(command->key, command->key_length, command->space);
    struct ranked_key *slot = &detector->heavy[hash % HEAVY_SLOTS];
    double rate = (double)(size * weight) * RATE_PER_BYTE;
    if (has_key(slot, command->space, command->key, command->key_length)) {
        slot->rate += rate;
    } else if (rate < slot->rate) {
        slot->rate -= rate;
        return;
    } else {
        slot->rate = rate;
        set_key(slot, command->space, command->key, command->key_length);
    }
    slot->client = *client;
    slot->size = size;
}

/* Drops the last key when the ranking is full. */
static void rank(struct key_ranking *ranking, const struct ranked_key *key)
{
    struct ranked_key *keys = ranking->keys;
    size_t place = ranking->count;
    while (place > 0 && keys[place - 1].rate < key->rate)
        place--;
    if (place == RANKED_KEYS_MAX)
        return;
    ranking->count = MIN(ranking->count + 1, RANKED_KEYS_MAX);
    memmove(&keys[place + 1], &keys[place], (ranking->count - place - 1) * sizeof *keys);
    keys[place] = *key;
}

void hotkeys_tick(void)
{
    struct key_ranking best[KEY_ORDERS] = {0};
    for (size_t i = 0; i < SLOTS; i++) {
        float score = detector->slots[i].score;
        detector->slots[i].score = score > 0.1F ? score * DECAY_PER_TICK : 0;
        if (detector->slots[i].is_named && score >= SAMPLES_WORTH_SHOWING * (float)detector->gap) {
            detector->keys[i].rate = score * REQUESTS_PER_SECOND_PER_SCORE;
            rank(&best[KEYS_BY_REQUESTS], &detector->keys[i]);
        }
    }
    for (struct ranked_key *slot = detector->heavy; slot < detector->heavy + HEAVY_SLOTS; slot++) {
        if (slot->rate >= RATE_WORTH_SHOWING)
            rank(&best[KEYS_BY_BYTES], slot);
        slot->rate *= slot->rate >= RATE_WORTH_SHOWING ? HEAVY_DECAY_PER_TICK : 0;
    }
    detector->gap = 1;
    detector->samples = 0;

    /* A worker never waits for a reader: its last rankings stand for one more tick. */
    if (pthread_mutex_trylock(&published_mutex) == 0) {
        memcpy(detector->published, best, sizeof best);
        pthread_mutex_unlock(&published_mutex);
    }
}

/* The client that is named is the one on the worker where the key ranks highest. */
static void add_up(struct ranked_key *totals, size_t *count, const struct ranked_key *key)
{
    for (struct ranked_key *total = totals; total < totals + *count; total++) {
        if (has_key(total, key->space, key->key, key->length)) {
            double sum = total->rate + key->rate;
            if (key->rate > total->rate)
                *total = *key;
            total->rate = sum;
            return;
        }
    }
    totals[(*count)++] = *key;
}

struct key_ranking hotkeys_top(enum key_order order)
{
    struct ranked_key *totals = NULL;
    size_t count = 0;
    const struct detector *each;
    pthread_mutex_lock(&published_mutex);
    LIST_FOREACH (each, &detectors, entry) {
        totals = xreallocarray(totals, count + RANKED_KEYS_MAX, sizeof *totals);
        for (size_t i = 0; i < each->published[order].count; i++)
            add_up(totals, &count, &each->published[order].keys[i]);
    }
    pthread_mutex_unlock(&published_mutex);

    struct key_ranking top = {0};
    for (size_t i = 0; i < count; i++)
        rank(&top, &totals[i]);
    free(totals);
    return top;
}
