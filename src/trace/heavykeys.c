#include "trace/heavykeys.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "stats/hotkeys.h"

enum { SLOTS = 256, PUBLISHED_MAX = 32 };

/* A rate halves in under 2 s, so a burst of megabytes can still be seen half a minute later. */
#define DECAY_PER_TICK 0.9
#define RATE_PER_BYTE ((1 - DECAY_PER_TICK) * SECOND / HOTKEYS_TICK)
#define RATE_WORTH_SHOWING 1.0

/* A slot's rate is its key's, less that of lighter requests for other keys that landed on it. */
struct scale {
    struct heavy_key slots[SLOTS];
    bool in_use;
    struct heavy_key published[PUBLISHED_MAX];
    size_t published_count;
    LIST_ENTRY(scale) entry;
};

static pthread_mutex_t published_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, scale) scales;
static _Thread_local struct scale *scale;

void heavykeys_start(void)
{
    scale = xcalloc(1, sizeof *scale);
    pthread_mutex_lock(&published_mutex);
    LIST_INSERT_HEAD(&scales, scale, entry);
    pthread_mutex_unlock(&published_mutex);
}

void heavykeys_stop(void)
{
    pthread_mutex_lock(&published_mutex);
    LIST_REMOVE(scale, entry);
    pthread_mutex_unlock(&published_mutex);
    free(scale);
}

static bool is_for(const struct heavy_key *heavy, uint32_t space, const char *key, size_t length)
{
    return heavy->space == space && heavy->length == length && memcmp(heavy->key, key, length) == 0;
}

void heavykeys_note(const struct command *command, const struct peer *client, uint32_t size,
                    uint64_t weight)
{
    uint64_t hash = XXH3_64bits_withSeed(command->key, command->key_length, command->space);
    struct heavy_key *slot = &scale->slots[hash % SLOTS];
    double rate = (double)(size * weight) * RATE_PER_BYTE;
    scale->in_use = true;
    if (is_for(slot, command->space, command->key, command->key_length)) {
        slot->bytes_per_second += rate;
    } else if (rate < slot->bytes_per_second) {
        slot->bytes_per_second -= rate;
        return;
    } else {
        slot->bytes_per_second = rate;
        slot->space = command->space;
        slot->length = command->key_length;
        memcpy(slot->key, command->key, command->key_length);
    }
    slot->client = *client;
    slot->size = size;
}

/* Keeps `keys` heaviest first, and drops the lightest when it is full. */
static void rank(struct heavy_key *keys, size_t *count, size_t capacity,
                 const struct heavy_key *key)
{
    size_t place = *count;
    while (place > 0 && keys[place - 1].bytes_per_second < key->bytes_per_second)
        place--;
    if (place == capacity)
        return;
    *count = MIN(*count + 1, capacity);
    memmove(&keys[place + 1], &keys[place], (*count - place - 1) * sizeof *keys);
    keys[place] = *key;
}

void heavykeys_tick(void)
{
    if (!scale->in_use)
        return;
    /* A worker never waits for a reader: its last list stands for one more tick. */
    bool publishing = pthread_mutex_trylock(&published_mutex) == 0;
    if (publishing)
        scale->published_count = 0;
    for (struct heavy_key *slot = scale->slots; slot < scale->slots + SLOTS; slot++) {
        if (slot->bytes_per_second < RATE_WORTH_SHOWING)
            slot->bytes_per_second = 0;
        else if (publishing)
            rank(scale->published, &scale->published_count, PUBLISHED_MAX, slot);
        slot->bytes_per_second *= DECAY_PER_TICK;
    }
    if (publishing) {
        scale->in_use = scale->published_count > 0;
        pthread_mutex_unlock(&published_mutex);
    }
}

/* The client that is named is the one on the worker where the key is heaviest. */
static void add_up(struct heavy_key *totals, size_t *count, const struct heavy_key *key)
{
    for (struct heavy_key *total = totals; total < totals + *count; total++) {
        if (is_for(total, key->space, key->key, key->length)) {
            double sum = total->bytes_per_second + key->bytes_per_second;
            if (key->bytes_per_second > total->bytes_per_second)
                *total = *key;
            total->bytes_per_second = sum;
            return;
        }
    }
    totals[(*count)++] = *key;
}

size_t heavykeys_top(struct heavy_key *keys, size_t capacity)
{
    struct heavy_key *totals = NULL;
    size_t total_count = 0;
    const struct scale *each;
    pthread_mutex_lock(&published_mutex);
    LIST_FOREACH (each, &scales, entry) {
        totals = xreallocarray(totals, total_count + PUBLISHED_MAX, sizeof *totals);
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
