/* Finds the keys whose values move the most bytes. Each worker has a fixed table of its own. */
#pragma once

#include "net/peer.h"
#include "protocol/command.h"

struct heavy_key {
    double bytes_per_second;
    struct peer client; /* this and `size` are of the latest request that was seen */
    uint32_t size;
    uint32_t space;
    uint8_t length;
    char key[KEY_MAX];
};

/* Any thread. Fills `keys`, heaviest first, and returns how many there are. */
size_t heavykeys_top(struct heavy_key *keys, size_t capacity);

/* The rest is for workers. */

void heavykeys_start(void);
void heavykeys_stop(void);

/* Every HOTKEYS_TICK: shows this worker's heaviest keys to heavykeys_top(), and ages its table. */
void heavykeys_tick(void);

/* The command moved a value of `size` bytes, and stands for `weight` like it. */
void heavykeys_note(const struct command *command, const struct peer *client, uint32_t size,
                    uint64_t weight);
