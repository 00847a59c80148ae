/* Compares the maps that a domain's servers show with this proxy's, and stores that one on them. */
#pragma once

#include "map/follower.h"

/* The other maps that the sites show, kept so that each is fetched once. Starts zeroed. */
struct sightings {
    struct sighting *list;
    size_t count;
};

/* Whether the site shows a map that has yet to be fetched. */
bool sightings_lack(const struct sightings *sightings, const struct site *site);

/* Takes in a site's answer to a read of the map's item. */
void sightings_note(struct sightings *sightings, struct site *site, const struct own_reply *reply);

/* Takes over the follower's former map, which some servers will still show. */
void sightings_keep(struct sightings *sightings, struct map *map);

/* Frees the maps that no site shows. */
void sightings_prune(struct sightings *sightings, const struct follower *follower);

/* The map that is to replace the follower's, or NULL. `may_take` can rule out another lineage. */
const struct map *sightings_best(const struct sightings *sightings, const struct follower *follower,
                                 bool (*may_take)(const struct follower *, const struct map *));

enum verdict {
    VERDICT_BLOCKED, /* a claim keeps the map off a server, so it has to be posted again */
    VERDICT_NONE,    /* no lease comes of this round */
    VERDICT_RENEWED, /* some servers lack the map, so a lease goes on, but nothing may be posted */
    VERDICT_CLEAN,
};

/*
 * Judges a round, and sends the follower's map to the carriers that may be given it. It withdraws
 * this proxy's claims, but for `own_claim`.
 */
enum verdict sightings_judge(const struct sightings *sightings, struct follower *follower,
                             uint64_t own_claim, int32_t lifetime);

/*
 * For a server that the file names. Returns whether no other pool's map is on it. If one is, it
 * empties that item, and returns true once the other pool has not put its map back for a lease.
 */
bool sightings_free_site(const struct sightings *sightings, struct site *site);

/* The claim in the site's item, or 0 unless that has a map of the follower's lineage. */
uint64_t sightings_claim_on(const struct sightings *sightings, const struct site *site);

/* Stores the site's own map there again with `claim`, if that is higher than the one it has. */
void sightings_raise_claim(const struct sightings *sightings, struct site *site, uint64_t claim,
                           int32_t lifetime);
