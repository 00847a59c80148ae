/* The rendezvous hashing of pymemcache's HashClient. */
#pragma once

#include <stddef.h>

#include "ring/node.h"

/* The index of the node that scores highest for the key, among those with a weight. */
uint32_t pymemcache_choose(const struct ring_node *nodes, size_t count, const char *key,
                           size_t length);
