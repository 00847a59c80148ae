/* A digest of a pool's placement that proxies can show, and compare with each other. */
#pragma once

#include <inttypes.h>

#include "placement/layout.h"

#define FINGERPRINT_FORMAT "%016" PRIx64

/*
 * Equal when two pools take the same keys and send each to the same addresses, whatever they are
 * called. It tells nothing about the hash key.
 */
uint64_t layout_pool_fingerprint(const struct layout *layout, const struct pool *pool);
