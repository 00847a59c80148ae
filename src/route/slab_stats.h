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
 * From one server's reply to `stats slabs`; `stats items` misses an item that is changing lists.
 * True if the reply has no classes at all, as from a proxy.
 */
bool slab_stats_may_use_class(const struct block *reply, unsigned slab_class);
