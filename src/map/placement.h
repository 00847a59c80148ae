/*
 * The one stored form of a placement, wherever it is kept: a JSON array of pools, with their
 * servers and all else that decides where a key goes. It holds only a digest of a hash_key. The
 * process remembers every key that it has routed by, and the functions that need one are for the
 * main thread.
 */
#pragma once

#include <jansson.h>

#include "placement/layout.h"
#include "protocol/codec.h"

/* The layout's placement, as a new reference. Remembers the layout's secrets. */
json_t *placement_of(const struct layout *layout);

/* A new array, without the pools that `own` makes mirrors of others in `placement`. */
json_t *placement_without_mirrors(const json_t *placement, const struct config *own);

/* A hash that leaves out what `discover` has found, so it is the same for the same file. */
uint64_t placement_file_id(const json_t *placement);

/*
 * Equal for placements that differ only in their pools' names, in an order that does not matter,
 * and in `failover`, `handover`, `sweep` and `lease`.
 */
uint64_t placement_routing_id(const json_t *placement, bool with_discovered);

/* Unlike that id, this also notices two pools that swap their servers. */
bool placement_moves_keys(const json_t *before, const json_t *after);

/* NULL, or a static phrase that says why it cannot be built. */
const char *placement_check(const json_t *placement);

/*
 * What this process lacks for the placement, as a phrase for the caller to free; or NULL. That is a
 * hash_key that none of its files has had, or a pool that `own` lacks, unless `own` is NULL.
 */
char *placement_find_lack(const json_t *placement, const struct config *own);

/*
 * The layout of a checked placement, with the other settings from `own`. A pool that is not there
 * gets those of the first. It is no use for routing if placement_find_lack() misses a secret.
 */
struct layout *placement_build(const json_t *placement, struct config *own);

/* Adds each server's address to `addresses`, an object, as a key. */
void placement_list_addresses(const json_t *placement, json_t *addresses);

/* Makes a hash_key known, as placement_of() does. Returns its digest, until the next call. */
const char *placement_remember_secret(const uint8_t bytes[HASH_SECRET_SIZE]);
void placement_forget_secrets(void);

/* Adds the bytes of each hash_key that is known, for an upgrade. */
void placement_pack_secrets(struct encoder *out);
