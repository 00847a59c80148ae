/* How mcrouter chooses a server. Each of these leaves out a key's end, from `|#|` on. */
#pragma once

#include <stddef.h>

#include "ring/node.h"

/* After this many tries, a key stays with the last server whatever its weight. */
enum { CH3_TRIES = 32 };

/* The index of the key's node. Weights are at most 1. */
uint32_t mcrouter_ch3(const struct ring_node *nodes, size_t count, const char *key, size_t length);

/* From 0 to 1. The first node that ch3 tries takes the key if its weight is greater. */
double mcrouter_ch3_draw(const char *key, size_t length);

uint32_t mcrouter_crc32(const char *key, size_t length);
