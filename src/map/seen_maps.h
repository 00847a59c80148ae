/* Compares the maps that a domain's servers show with this proxy's, and stores that one on them. */
#pragma once

#include "map/tracker.h"

/* The other maps that the sites show, kept so that each is fetched once. Starts zeroed. */
struct seen_maps {
    struct seen_map *list;
    size_t count;
};

/* Whether the site shows a map that has yet to be fetched. */
bool seen_maps_lack(const struct seen_maps *seen_maps, const struct site *site);

/* Takes in a site's answer to a read of the map's item. */
void seen_maps_note(struct seen_maps *seen_maps, struct site *site, const struct own_reply *reply);

/*
 * The same for a server that awaits its check for aliases. It may turn out to be another tenant's,
 * so it has no vote. But it may have the only copy of the newest map.
 */
void seen_maps_hear(struct seen_maps *seen_maps, struct site *site, const struct own_reply *reply);

/* Takes over the tracker's former map, which some servers will still show. */
void seen_maps_keep(struct seen_maps *seen_maps, struct map *map);

/* Frees the maps that no site shows. */
void seen_maps_prune(struct seen_maps *seen_maps, const struct tracker *tracker);

/* The map that is to replace the tracker's, or NULL. `may_take` can rule out another lineage. */
const struct map *seen_maps_best(const struct seen_maps *seen_maps, const struct tracker *tracker,
                                 bool (*may_take)(const struct tracker *, const struct map *));

/* Whether a claim keeps the tracker's map off some server. */
bool seen_maps_keep_out(const struct seen_maps *seen_maps, const struct tracker *tracker);

enum verdict {
    VERDICT_BLOCKED, /* a claim keeps the map off a server, so it has to be posted again */
    VERDICT_NONE,    /* no lease comes of this round */
    VERDICT_RENEWED, /* some servers lack the map, so a lease goes on, but nothing may be posted */
    VERDICT_CLEAN,
};

/*
 * Judges a round, and sends the tracker's map to the voters that may be given it. It withdraws
 * this proxy's claims, but for `own_claim`.
 */
enum verdict seen_maps_judge(const struct seen_maps *seen_maps, struct tracker *tracker,
                             uint64_t own_claim, int32_t lifetime);

/*
 * For a server that the file names. Returns whether no other pool's map is on it. If one is, it
 * empties that item, and returns true once the other pool has not put its map back for a lease.
 */
bool seen_maps_free_site(const struct seen_maps *seen_maps, struct site *site);

/* The claim in the site's item, or 0 unless that has a map of the tracker's lineage. */
uint64_t seen_maps_claim_on(const struct seen_maps *seen_maps, const struct site *site);

/* Stores the site's own map there again with `claim`, if that is higher than the one it has. */
void seen_maps_raise_claim(const struct seen_maps *seen_maps, struct site *site, uint64_t claim,
                           int32_t lifetime);
