/*
 * The endpoints that this proxy has ever used, as a Bloom filter, so that any number fit. Its only
 * error is to take a new server for a known one, which costs hits and never serves a stale value.
 * Main thread only.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { KNOWN_INDEX_BITS = 20, KNOWN_FILTER_SIZE = (1 << KNOWN_INDEX_BITS) / 8 };

/* Returns whether the endpoint with this hash had been added before. */
bool known_add(uint64_t endpoint_hash);

/* The filter itself, to save or to fill. Which bits an endpoint sets is a stored format. */
uint8_t *known_filter(void);

/* For when nothing says which endpoints have been used. */
void known_add_all(void);
