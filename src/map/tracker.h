/*
 * A tracker is the janitor's state for one domain: the latest map, the edits to post, and a site
 * for each server. Each round passes it to the rest of map/. See docs/map.md.
 */
#pragma once

#include "backend/own.h"
#include "map/domain.h"

enum { OWN_KEY_SIZE = KEY_MAX + 1 };

struct cleaning;
struct list_reader;
struct refill;
struct roll;

/* The latest read of the map's item there. rounds.c writes it. */
struct site_poll {
    bool is_in_round; /* else a view has brought it since the round began */
    bool is_pending;
    bool was_admitted; /* else its map is only heard: see seen_maps_hear() */
    uint32_t endpoint_id;
    unsigned endpoint_version;
    uint64_t round;
    uint64_t asked_at;
    uint64_t round_trips[2]; /* of the last two answers */
};

/* This proxy's claim there. seen_maps.c writes it. */
struct site_claim {
    uint64_t number;   /* or 0 */
    uint64_t replaced; /* the claim that was there before */
    uint64_t hash;     /* of the value that has just been sent with it, or 0 */
};

/* The roll's item there. roll.c writes it. */
struct site_roll {
    bool has_answered; /* in this round */
    uint32_t id;       /* or 0 */
    uint64_t since;
    char *text;
};

/* The index of the lists that it holds. list_index.c writes it. */
struct site_index {
    enum { INDEX_UNREAD, INDEX_READ, INDEX_WRITTEN } state;
    json_t *lists;   /* as last read, or NULL */
    json_t *draft;   /* or NULL */
    bool is_refused; /* the server would not store the last one */
    bool has_item;
    uint64_t token;
    uint64_t asked_at;
};

/* How far the server's records have been passed on. relay.c writes it. */
struct site_relay {
    uint32_t checked_stamp; /* no record up to this one needs a list */
    uint64_t full_since;
};

/* Where its name leads, by endpoint_id(). addresses.c writes it. */
struct site_address {
    struct endpoint agreed; /* as the map has it; or empty */
    uint32_t agreed_id;     /* or 0 */
    uint32_t former_id;     /* the one before that, or 0 */
    uint32_t answer_id;     /* as last seen */
    bool has_news;          /* the answer is to replace the map's address */
    bool has_followed;      /* the map's address has been tried in vain */
    uint32_t mark;          /* as last read, or 0 */
    uint32_t marked_at;     /* where that was */
    uint64_t renewed_at;    /* when it was first read like this */
    uint64_t mark_age;      /* from then, or the server's return, until its last read */
    uint64_t since;         /* when the one in use last worked, or was chosen */
};

/* refill.c writes it: see refill.h. */
struct site_refill {
    bool is_replica;     /* it owns keys in a pool with `replicas` */
    uint32_t boot;       /* as it has last said, or 0 */
    uint32_t filled_for; /* as the map says, or 0 */
};

/* What a tracker knows of one server that the map or the file names. */
struct site {
    struct tracker *tracker; /* NULL once neither names it */
    struct server *server;
    uint32_t ledger_id; /* as the view's nodes have it */
    unsigned references;
    bool is_in_map;    /* the map names it */
    bool is_wanted;    /* the file names it */
    bool has_left;     /* the map, and is yet to be given the one that says so */
    bool is_voter;     /* rounds count it: it is in the map, or wanted while all those are dead */
    bool has_answered; /* in this round, and it was admitted */

    /* The map's item there. seen_maps.c writes these. */
    bool has_item;
    uint32_t shows; /* its client flags: a map's id and claim, or 0 */
    uint64_t token;
    bool is_damaged;
    int32_t lifetime;
    uint64_t since;         /* when it was first seen like this */
    bool refuses_map;       /* the server will not store it */
    uint64_t retry_at;      /* for a store that was refused, or undone by another pool */
    unsigned evictions;     /* since the map last changed */
    uint64_t foreign_lease; /* of another pool's map that it has shown, until it shows ours; or 0 */
    bool is_kept_up;        /* its map has been stored again, so a proxy of that one runs */
    bool has_foreign_items;

    struct site_poll poll;
    struct site_address address;
    struct site_claim claim;
    struct site_roll roll;
    struct site_index index;
    struct site_relay relay;
    struct site_refill refill;
    struct {
        uint32_t outage; /* that outages.c has posted for the ledger's losses */
        unsigned count;  /* of the losses that it covers */
    } loss;
    struct {
        uint32_t outage; /* in which leader.c has seen it joining */
        uint64_t since;
    } joining;
    uint64_t failing_since; /* as leader.c has seen it, or 0 */

    bool is_flushed;                 /* by a cleaning, so the next loss of the map is no eviction */
    bool gains_keys;                 /* in the change that is wanted */
    struct cleaning *gains_cleaning; /* of the keys that it is to get */
    struct cleaning *outage_cleaning; /* of what it must not serve when it is back in */
};

struct tracker {
    struct domain *domain;
    const struct domain_part *part; /* in the current view */
    struct wanted_placement wanted;
    uint64_t wanted_id; /* placement_routing_id() */
    uint64_t file_id; /* what the roll compares: that without `discover`'s answers, and the lease */
    bool
        was_wanted_reached; /* the map has had it, so another answer to `discover` may replace it */

    struct site **sites; /* by address */
    size_t site_count;
    bool has_all_sites; /* every server that the map names has a site */

    struct map *map;   /* the highest that it knows; the domain gets it after a clean round */
    uint64_t claim;    /* the highest that the servers have last shown */
    struct map *draft; /* of its successor, or NULL */
    struct packed_map packed[2]; /* `map`, without and with this proxy's claim, once needed */
    uint64_t term;
    uint64_t term_began;
    uint64_t lease_until;
    uint32_t served;     /* the id of the map that the lease is on */
    bool is_established; /* it has had a clean round */
    bool may_step;       /* its claim has stood */
    bool wants_step;     /* tracker_may_step() was called in this round */
    bool is_held_up;     /* its latest edits have had to wait for a claim */
    uint64_t round_began;
    uint64_t next_round;

    struct {
        uint64_t eager_until;   /* change.c claims ahead of the cleanings until then */
        uint64_t gains_purpose; /* the `wanted.count` and term for which `gains_keys` holds */
        struct view *view;      /* in which it has just begun one, or NULL */
    } change;
    struct {
        unsigned count;    /* of clients' flushes that have come too close for a step */
        uint64_t run_ends; /* unless another comes */
    } flushes;
    LIST_HEAD(, list_reader) readers; /* one for each list that an index names */
    struct roll *roll;
    struct refill *refill;       /* that this proxy runs, or NULL */
    struct domain_status status; /* being gathered in this round */
};

/* Declares `site`. */
#define FOR_EACH_SITE(tracker)                                                         \
    for (struct site **next_site = (tracker)->sites, *site;                            \
         next_site != (tracker)->sites + (tracker)->site_count && (site = *next_site); \
         next_site++)

/* Declares `pool`. Walks through a layout's pools in the domain. */
#define FOR_EACH_POOL(tracker, layout)                                                             \
    for (const struct pool *pool = (layout)->pools; pool < (layout)->pools + (layout)->pool_count; \
         pool++)                                                                                   \
        if (pool->lease == &(tracker)->domain->lease)

/* Frees `packed`. Call it when `map` changes. */
void tracker_forget_packed(struct tracker *tracker);

/* The key of the map's item, with `suffix` after it. */
void tracker_key(char key[OWN_KEY_SIZE], const char *suffix);

/* Call with the domain's part in each new view. Updates the sites and `wanted`. */
void tracker_adopt_part(struct tracker *tracker, const struct domain_part *part);
void tracker_drop_sites(struct tracker *tracker);

/* Brings `is_in_map` and `has_all_sites` up to date. */
void tracker_mark_sites_in_map(struct tracker *tracker);

/* NULL when neither the map nor the file names that address. */
struct site *tracker_site(const struct tracker *tracker, const struct address *server);

/* The map as it will be if the edits so far are posted. */
static inline const struct map *tracker_next(const struct tracker *tracker)
{
    return tracker->draft ? tracker->draft : tracker->map;
}

/* The draft of the next map, which is made if need be, and posted at the end of the round. */
struct map *tracker_edit(struct tracker *tracker);

/* Call before an edit that is a step. If false, skip the edit; a claim is then made for it. */
static inline bool tracker_may_step(struct tracker *tracker)
{
    tracker->wants_step = true;
    return tracker->may_step;
}

/* How long a lease is. */
static inline uint64_t tracker_lease(const struct tracker *tracker)
{
    return tracker->map ? tracker->map->lease : tracker->wanted.lease;
}

static inline bool tracker_has_lease(const struct tracker *tracker)
{
    return clock_now() < tracker->lease_until;
}

/* Whether the latest map has had a clean round. */
static inline bool tracker_has_served_map(const struct tracker *tracker)
{
    return tracker->map && tracker->served == tracker->map->id;
}

/* Whether the current view has the map's placements. */
static inline bool tracker_view_is_current(const struct tracker *tracker)
{
    return tracker->part->term == tracker->term;
}

/* Makes the next round begin no later than `by`. */
void tracker_hurry(struct tracker *tracker, uint64_t by);

/* Adds a proxy or a server to `status.waits`, with the reason. */
void tracker_wait_for(struct tracker *tracker, bool is_proxy, const char *name, const char *reason,
                      ...) __attribute__((format(printf, 4, 5)));

/* Hold a site during a call. site_release() returns false if the tracker has dropped it. */
struct site *site_retain(struct site *site);
bool site_release(struct site *site);

/* Whether the site's item holds that map, with any claim. */
static inline bool site_shows(const struct site *site, const struct map *map)
{
    return site->shows - map->id < MAP_CLAIMS;
}

/* Whether this proxy cannot use the server now. */
static inline bool site_fails(const struct site *site)
{
    return !site->has_answered || !server_is_up(site->server);
}

/* Whether its answer counts towards this round's verdict. */
static inline bool site_counts(const struct site *site)
{
    return site->is_voter && site->has_answered && site->server->map.is_trusted &&
           !site->server->map.is_contested;
}

/* Whether it refuses the map's item, or keeps evicting it. */
static inline bool site_loses_map(const struct site *site)
{
    enum { EVICTIONS_MAX = 3 };
    return site->refuses_map || site->evictions >= EVICTIONS_MAX;
}
