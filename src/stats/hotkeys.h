/* Finds the busiest keys by sampling. Each worker has a fixed table of its own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"

#define HOTKEYS_TICK (250 * MILLISECOND)

struct hot_key {
    double per_second;
    uint32_t space; /* see placement/layout.h */
    uint8_t length;
    char key[255];
};

/* Any thread. Fills `keys`, hottest first, and returns how many there are. */
size_t hotkeys_top(struct hot_key *keys, size_t capacity);

/* The rest is for workers. */

void hotkeys_start(void);
void hotkeys_stop(void);

/* Every HOTKEYS_TICK: ages this worker's table, and shows its best keys to hotkeys_top(). */
void hotkeys_tick(void);

bool hotkeys_is_hot(uint32_t space, const char *key, size_t length);

extern _Thread_local unsigned hotkeys_countdown;
void hotkeys_sample(uint32_t space, const char *key, size_t length);

static inline void hotkeys_observe(uint32_t space, const char *key, size_t length)
{
    if (hotkeys_countdown-- == 0)
        hotkeys_sample(space, key, length);
}
