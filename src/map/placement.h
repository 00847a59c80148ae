/*
 * A placement's stored form, for the map and for etcd. It is a JSON array of pools, with their
 * servers and all else that decides where a key goes. It holds only a digest of a secret, and the
 * functions that need secrets are for the main thread. In etcd, a pool has `lease_ms` too.
 */
#pragma once

#include <jansson.h>

#include "placement/layout.h"

enum { PLACEMENT_ID_SIZE = 17 };

struct placement_id {
    char text[PLACEMENT_ID_SIZE];
};

/* A new reference. Remembers the layout's secrets. */
json_t *placement_of(const struct layout *layout);

struct placement_id placement_id(const json_t *placement);

/* Leaves out what `discover` has found, so it is the same for the same file. */
struct placement_id placement_file_id(const json_t *placement);

/*
 * Equal for placements that differ only in their pools' names, in an order that does not matter,
 * and in `failover`, `handover` and `sweep`.
 */
uint64_t placement_routing_id(const json_t *placement, bool with_discovered);

/* NULL, or a static phrase that says why it cannot be built. */
const char *placement_check(const json_t *placement);

/* NULL, or a phrase for the caller to free: a secret that no file of this process has had, or a
 * pool that `own` lacks, unless that is NULL. */
char *placement_find_lack(const json_t *placement, const struct config *own);

/*
 * The layout of a checked placement, with the other settings from `own`. A pool that is not there
 * gets those of the first. It is no use for routing if placement_find_lack() misses a secret.
 */
struct layout *placement_build(const json_t *placement, struct config *own);

/* Adds each server's address to `addresses`, an object, as a key. */
void placement_list_addresses(const json_t *placement, json_t *addresses);

/* The longest `handover` of its pools. */
uint64_t placement_handover(const json_t *placement);

/* Makes a hash_key known, as placement_of() does. Returns its digest, until the next call. */
const char *placement_remember_secret(const uint8_t bytes[HASH_SECRET_SIZE]);
void placement_forget_secrets(void);
