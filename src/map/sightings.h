/* What the servers show of a domain's map: reads it there, judges it, and puts ours in its place.
 */
#pragma once

#include "map/follower.h"

/* The other maps that a follower's sites show, so that each is fetched once. Starts zeroed. */
struct sightings {
    struct sighting *list;
    size_t count;
};

/* Whether the text of the map that it shows is needed. */
bool sightings_lack(const struct sightings *sightings, const struct site *site);

/* Notes a site's answer to a read of the map. */
void sightings_note(struct sightings *sightings, struct site *site, const struct own_reply *reply);

/* Takes over a map that the follower has left, and that some servers will still show. */
void sightings_keep(struct sightings *sightings, struct map *map);

/* Forgets the maps that no site shows. With no sites, that is all. */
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
 * For a wanted server. Returns whether it is free of another pool's map, and else finds out whether
 * that pool's proxies still run.
 */
bool sightings_free_site(const struct sightings *sightings, struct site *site);

/* 0 unless the site shows a map of the follower's lineage. */
uint64_t sightings_claim_on(const struct sightings *sightings, const struct site *site);

/* Leaves the site's map as it is. */
void sightings_raise_claim(const struct sightings *sightings, struct site *site, uint64_t claim,
                           int32_t lifetime);
