/*
 * The endpoints that this proxy has ever used, as a Bloom filter, so that any number fit. Its only
 * error is to take a new server for a known one, which costs hits and never serves a stale value.
 * Main thread only.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns whether the endpoint with this hash had been added before. */
bool known_add(uint64_t endpoint_hash);
