/*
 * Keys of failed writes that were recorded under a placement which the map has left since. Other
 * proxies may have moved the old value, so the key's next job records it at its present servers.
 * Those from before the first map count too, and some that failed without a lease.
 * Only these could grow without end, so only they stop when the records are full: see
 * `has_unplaced_loss`. Any thread may call these.
 */
#pragma once

#include "placement/pool.h"
#include "protocol/command.h"
#include "server/missed.h"

/* Those keys. Each starts with the four bytes of its space. */
extern struct missed unplaced_keys;

/* `expires_by` is as for records_add(). */
void unplaced_add(uint32_t space, const char *key, size_t length, uint32_t expires_by);

/* Call after recording a failed write. Adds its key unless `pool` is routed by the present map. */
void unplaced_add_if_rerouted(const struct pool *pool, const struct command *command,
                              uint32_t expires_by);

/* These work as missed_find() and missed_remove() do. */
bool unplaced_find(const struct command *command, struct missed_record *record);
void unplaced_remove(const struct command *command, uint32_t stamp);

static inline bool unplaced_has(const struct command *command)
{
    struct missed_record record;
    return unplaced_keys.count > 0 && unplaced_find(command, &record);
}
