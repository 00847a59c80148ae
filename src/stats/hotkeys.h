/*
 * Finds the hot keys, which get the most requests, and the heavy keys, whose values move the most
 * bytes. Each worker samples its requests into two fixed tables of its own.
 */
#pragma once

#include "base/clock.h"
#include "net/peer.h"
#include "protocol/command.h"

#define HOTKEYS_TICK (250 * MILLISECOND)

enum key_order { KEYS_BY_REQUESTS, KEYS_BY_BYTES, KEY_ORDERS };
enum { RANKED_KEYS_MAX = 32 };

struct ranked_key {
    double rate;        /* requests or bytes a second */
    struct peer client; /* by bytes, this and `size` are of the latest request that was seen */
    uint32_t size;
    uint32_t space; /* see placement/layout.h */
    uint8_t length;
    char key[KEY_MAX];
};

struct key_ranking {
    struct ranked_key keys[RANKED_KEYS_MAX]; /* highest rate first */
    size_t count;
};

/* Any thread. Adds up the workers' rankings. */
struct key_ranking hotkeys_top(enum key_order order);

/* The rest is for workers. */

void hotkeys_start(void);
void hotkeys_stop(void);

/* Every HOTKEYS_TICK: ages this worker's tables, and shows their best keys to hotkeys_top(). */
void hotkeys_tick(void);

/* The command moved a value of `size` bytes, and stands for `weight` like it. */
void hotkeys_note_value(const struct command *command, const struct peer *client, uint32_t size,
                        uint64_t weight);

/* Whether this worker sees enough requests for the key to keep it in the hot cache. */
bool hotkeys_is_hot(uint32_t space, const char *key, size_t length);

/* A random distance to the next sample, of 1 or more. */
unsigned hotkeys_draw_gap(unsigned mean);

extern _Thread_local unsigned hotkeys_countdown;
void hotkeys_sample(uint32_t space, const char *key, size_t length);

/* Call it for each request. */
static inline void hotkeys_observe(uint32_t space, const char *key, size_t length)
{
    if (hotkeys_countdown-- == 0)
        hotkeys_sample(space, key, length);
}
