/*
 * The servers' replies to `stats items` or `stats slabs`, merged class by class. The figures are
 * whichever the servers give, since each release has its own.
 */
#pragma once

#include "base/block.h"
#include "protocol/text.h"

enum { SLAB_CLASSES = 64 }; /* as in memcached, where class 0 is never used */

struct slab_stats;

/* For `stats items`, or else for `stats slabs`. The caller frees it. */
struct slab_stats *slab_stats_new(bool of_items);

void slab_stats_add(struct slab_stats *stats, const struct block *reply);

/* The whole reply, for the caller to free. `partial` says that a server has not answered. */
char *slab_stats_text(const struct slab_stats *stats, bool partial);

/*
 * The most items that a server has in `classes`, which has a bit for each. It takes the reply to
 * `stats slabs`, since `stats items` misses an item that is changing lists. It is 1 if the reply
 * has no classes at all, as from a proxy.
 */
uint64_t slab_stats_count_items(const struct block *reply, uint64_t classes);
