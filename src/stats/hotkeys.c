#include "stats/hotkeys.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "base/alloc.h"

enum { SLOTS = 1024, MEAN_GAP = 32, PUBLISHED_MAX = 32 };

/* A slot's score is its key's recent samples, less those of other keys that landed on it. */
#define DECAY_PER_TICK 0.6F
#define SCORE_WORTH_SHOWING 2.0F
#define SCORE_HOT 5.0F
#define REQUESTS_PER_SECOND_PER_SCORE (MEAN_GAP * (1 - DECAY_PER_TICK) * SECOND / HOTKEYS_TICK)

struct slot {
    uint32_t tag;
    float score;
};

struct detector {
    struct slot slots[SLOTS];
    struct hot_key keys[SLOTS]; /* apart from the slots, and filled only on a key's second sample */
    uint64_t random;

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

void hotkeys_sample(uint32_t space, const char *key, size_t length)
{
    /* Uneven gaps, so that traffic with a rhythm cannot hide a key between samples. */
    detector->random = detector->random * 6364136223846793005U + 1;
    hotkeys_countdown = (unsigned)(detector->random >> 40) % (2 * MEAN_GAP - 1);

    uint32_t tag;
    size_t index = slot_of(space, key, length, &tag);
    struct slot *slot = &detector->slots[index];
    if (slot->tag == tag) {
        slot->score++;
        detector->keys[index].space = space;
        detector->keys[index].length = (uint8_t)length;
        memcpy(detector->keys[index].key, key, length);
    } else if (--slot->score <= 0) {
        *slot = (struct slot){tag, 1};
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
        if (publishing && score >= SCORE_WORTH_SHOWING) {
            detector->keys[i].per_second = score * REQUESTS_PER_SECOND_PER_SCORE;
            rank(detector->published, &detector->published_count, PUBLISHED_MAX,
                 &detector->keys[i]);
        }
    }
    if (publishing)
        pthread_mutex_unlock(&published_mutex);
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
