#include "stats/hotkeys.h"

#include <math.h>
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
enum { SLOTS = 1024, GAP_MAX = 32, SAMPLES_PER_GAP = 32 };

#define REQUESTS_WORTH_SHOWING 1.7F
#define BYTES_WORTH_SHOWING 2.5F /* which is one a second */
#define SHARE_WORTH_SHOWING 0.005F
#define SCORE_HOT 160.0F

/*
 * A rate of bytes halves in under 2 s, so a burst of megabytes is still seen half a minute later.
 */
static const float decay_per_tick[KEY_ORDERS] = {[KEYS_BY_REQUESTS] = 0.6F, [KEYS_BY_BYTES] = 0.9F};

/* A slot's score is its key's recent amount, less those of other keys that landed on it. */
struct slot {
    uint32_t tag;
    float score;
    float variance; /* of the score, from sampling */
    bool is_named;  /* in `keys` */
};

struct table {
    struct slot slots[SLOTS];
    struct ranked_key keys[SLOTS]; /* apart from the slots, which stay in the processor's cache */
    float total;                   /* of all keys, which decays as a score does */
    struct key_ranking published;
};

struct detector {
    struct table tables[KEY_ORDERS];
    unsigned gap;     /* the mean number of requests from one sample to the next */
    unsigned samples; /* taken at that gap */
    float weight;     /* the requests that the next sample stands for */

    LIST_ENTRY(detector) entry;
};

static pthread_mutex_t published_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, detector) detectors;
static _Thread_local struct detector *detector;

_Thread_local unsigned hotkeys_countdown;

void hotkeys_start(void)
{
    detector = xcalloc(1, sizeof *detector);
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

/* Uneven, so that traffic with a rhythm cannot hide between samples. */
unsigned hotkeys_draw_gap(unsigned mean)
{
    static _Thread_local uint64_t random;
    random = random * 6364136223846793005U + 1;
    return 1 + (unsigned)(random >> 40) % (2 * mean - 1);
}

/* Returns the key's entry if it now has the slot. A hot key is copied only at its second sample. */
static struct ranked_key *add(enum key_order order, uint32_t space, const char *key, size_t length,
                              float each, float weight)
{
    float amount = each * weight;
    float variance = amount * (amount - each);
    uint32_t tag;
    size_t index = slot_of(space, key, length, &tag);
    struct table *table = &detector->tables[order];
    struct slot *slot = &table->slots[index];
    table->total += amount;
    if (slot->tag == tag) {
        slot->score += amount;
        slot->variance += variance;
        slot->is_named = true;
    } else if (slot->score > amount) {
        slot->score -= amount;
        return NULL;
    } else {
        *slot = (struct slot){
            .tag = tag, .score = amount, .variance = variance, .is_named = order == KEYS_BY_BYTES};
    }
    if (!slot->is_named)
        return NULL;
    struct ranked_key *named = &table->keys[index];
    named->space = space;
    named->length = (uint8_t)length;
    memcpy(named->key, key, length);
    return named;
}

void hotkeys_sample(uint32_t space, const char *key, size_t length)
{
    add(KEYS_BY_REQUESTS, space, key, length, 1, detector->weight);
    if (detector->gap < GAP_MAX && ++detector->samples % SAMPLES_PER_GAP == 0)
        detector->gap *= 2;
    hotkeys_countdown = hotkeys_draw_gap(detector->gap) - 1;
    detector->weight = (float)detector->gap;
}

void hotkeys_note_value(const struct command *command, const struct peer *client, uint32_t size,
                        uint64_t weight)
{
    struct ranked_key *key = add(KEYS_BY_BYTES, command->space, command->key, command->key_length,
                                 (float)size, (float)weight);
    if (key) {
        key->client = *client;
        key->size = size;
    }
}

bool hotkeys_is_hot(uint32_t space, const char *key, size_t length)
{
    uint32_t tag;
    const struct slot *slot =
        &detector->tables[KEYS_BY_REQUESTS].slots[slot_of(space, key, length, &tag)];
    return slot->tag == tag && slot->score >= SCORE_HOT;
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

/* A key is shown only if chance in the sampling cannot be why it stands out. */
static void age(enum key_order order, float least_shown)
{
    struct table *table = &detector->tables[order];
    float decay = decay_per_tick[order];
    /* A worker never waits for a reader: its last ranking stands for one more tick. */
    bool publishing = pthread_mutex_trylock(&published_mutex) == 0;
    if (publishing)
        table->published.count = 0;
    least_shown = MAX(least_shown, SHARE_WORTH_SHOWING * table->total);
    table->total = table->total > 0.1F ? table->total * decay : 0;
    for (size_t i = 0; i < SLOTS; i++) {
        struct slot *slot = &table->slots[i];
        float score = slot->score;
        bool stands_out = score >= least_shown && score - 2 * sqrtf(slot->variance) >= least_shown;
        slot->score = score > 0.1F ? score * decay : 0;
        slot->variance = slot->variance > 0.1F ? slot->variance * decay * decay : 0;
        if (publishing && slot->is_named && stands_out) {
            table->keys[i].rate = score * (1 - decay) * SECOND / HOTKEYS_TICK;
            rank(&table->published, &table->keys[i]);
        }
    }
    if (publishing)
        pthread_mutex_unlock(&published_mutex);
}

void hotkeys_tick(void)
{
    age(KEYS_BY_REQUESTS, REQUESTS_WORTH_SHOWING);
    age(KEYS_BY_BYTES, BYTES_WORTH_SHOWING);
    detector->gap = 1;
    detector->samples = 0;
}

/* The client that is named is the one on the worker where the key ranks highest. */
static void add_up(struct ranked_key *totals, size_t *count, const struct ranked_key *key)
{
    for (struct ranked_key *total = totals; total < totals + *count; total++) {
        if (total->space == key->space && total->length == key->length &&
            memcmp(total->key, key->key, key->length) == 0) {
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
        for (size_t i = 0; i < each->tables[order].published.count; i++)
            add_up(totals, &count, &each->tables[order].published.keys[i]);
    }
    pthread_mutex_unlock(&published_mutex);

    struct key_ranking top = {0};
    for (size_t i = 0; i < count; i++)
        rank(&top, &totals[i]);
    free(totals);
    return top;
}
