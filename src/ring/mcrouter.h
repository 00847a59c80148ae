/* How mcrouter chooses a server. Each of these leaves out a key's end, from `|#|` on. */
#pragma once

#include <stddef.h>

#include "ring/node.h"

/* The index of the key's node. Weights are at most 1. */
uint32_t mcrouter_ch3(const struct ring_node *nodes, size_t count, const char *key, size_t length);

/* The share of keys that find no taker, and stay with the last node whatever its weight. */
double mcrouter_ch3_share_unplaced(double mean_weight);

uint32_t mcrouter_crc32(const char *key, size_t length);
