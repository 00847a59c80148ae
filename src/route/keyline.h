/* The lines of a key listing, in each of memcached's formats. */
#pragma once

#include "backend/keydump.h"
#include "route/fleet_stats.h"

/* The most bytes that keyline_write() needs for the key. */
size_t keyline_size(const struct dumped_key *key);

/* Returns the end of the line. `cas_offset` is added to a token, as it is for a read. */
char *keyline_write(char *out, enum stats_topic format, const struct dumped_key *key,
                    uint64_t cas_offset);

/* The line that ends a whole list. */
const char *keyline_last(enum stats_topic format);
