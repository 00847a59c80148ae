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
enum { SLOTS = 1024, GAP_MAX = 32, SAMPLES_PER_GAP = 32, PUBLISHED_MAX = 32 };

/* A slot's score is its key's recent requests, less those of other keys that landed on it. */
#define DECAY_PER_TICK 0.6F
#define SAMPLES_WORTH_SHOWING 1.7F
#define SCORE_HOT 160.0F
#define REQUESTS_PER_SECOND_PER_SCORE ((1 - DECAY_PER_TICK) * SECOND / HOTKEYS_TICK)

struct slot {
    uint32_t tag;
    float score;
    bool is_named; /* in `keys` */
};

struct detector {
    struct slot slots[SLOTS];
    struct hot_key keys[SLOTS]; /* apart from the slots, and filled only on a key's second sample */
    uint64_t random;
    unsigned gap;     /* the mean number of requests from one sample to the next */
    unsigned samples; /* taken at that gap */
    float weight;     /* the requests that the next sample stands for */

    struct hot_key published[PUBLISHED_MAX];
    size_t published_count;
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
        detector->keys[index].space = space;
        detector->keys[index].length = (uint8_t)length;
        memcpy(detector->keys[index].key, key, length);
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

/* Keeps `keys` hottest first, and drops the coolest when it is full. */
static void rank(struct hot_key *keys, size_t *count, size_t capacity, const struct hot_key *key)
{
    size_t place = *count;
    while (place > 0 && keys[place - 1].per_second < key->per_second)
        place--;
    if (place == capacity)
        return;
    *count = MIN(*count + 1, capacity);
    memmove(&keys[place + 1], &keys[place], (*count - place - 1) * sizeof *keys);
    keys[place] = *key;
}

void hotkeys_tick(void)
{
    /* A worker never waits for a reader: its last list stands for one more tick. */
    bool publishing = pthread_mutex_trylock(&published_mutex) == 0;
    if (publishing)
        detector->published_count = 0;
    for (size_t i = 0; i < SLOTS; i++) {
        float score = detector->slots[i].score;
        detector->slots[i].score = score > 0.1F ? score * DECAY_PER_TICK : 0;
        if (publishing && detector->slots[i].is_named &&
            score >= SAMPLES_WORTH_SHOWING * (float)detector->gap) {
            detector->keys[i].per_second = score * REQUESTS_PER_SECOND_PER_SCORE;
            rank(detector->published, &detector->published_count, PUBLISHED_MAX,
                 &detector->keys[i]);
        }
    }
    if (publishing)
        pthread_mutex_unlock(&published_mutex);
    detector->gap = 1;
    detector->samples = 0;
}

static void add_up(struct hot_key *totals, size_t *count, const struct hot_key *key)
{
    for (struct hot_key *total = totals; total < totals + *count; total++) {
        if (total->space == key->space && total->length == key->length &&
            memcmp(total->key, key->key, key->length) == 0) {
            total->per_second += key->per_second;
            return;
        }
    }
    totals[(*count)++] = *key;
}

size_t hotkeys_top(struct hot_key *keys, size_t capacity)
{
    struct hot_key *totals = NULL;
    size_t total_count = 0;
    const struct detector *each;
    pthread_mutex_lock(&published_mutex);
    LIST_FOREACH (each, &detectors, entry) {
        totals = xreallocarray(totals, total_count + each->published_count, sizeof *totals);
        for (size_t i = 0; i < each->published_count; i++)
            add_up(totals, &total_count, &each->published[i]);
    }
    pthread_mutex_unlock(&published_mutex);

    size_t count = 0;
    for (size_t i = 0; i < total_count; i++)
        rank(keys, &count, capacity, &totals[i]);
    free(totals);
    return count;
}
