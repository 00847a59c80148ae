/*
 * The janitor's knowledge of one domain's map, and the edits that it makes. rounds.c keeps it up to
 * date, and calls the other parts after each clean round. See docs/map.md.
 */
#pragma once

#include "backend/own.h"
#include "map/domain.h"

enum { OWN_KEY_SIZE = KEY_MAX + 1 };

struct cleaning;
struct feed;
struct refill;
struct roll;

/* See refill.h. */
struct site_refill {
    bool is_replica;     /* it owns keys in a pool with `replicas` */
    uint32_t boot;       /* as it has last said, or 0 */
    uint32_t first_boot; /* since the map has had none for it */
    uint32_t filled_for; /* as the map says, or 0 */
};

/* One server that the map names, or that the file does. */
struct site {
    struct follower *follower; /* NULL once it is neither */
    struct server *server;
    uint32_t ledger_id; /* as the view's members have it */
    unsigned references;
    bool is_member;  /* the map names it */
    bool is_wanted;  /* the file does */
    bool is_carrier; /* it counts in this round: a member, or a wanted one if all those are dead */

    bool is_asked;
    bool has_answered; /* in this round */
    uint64_t round;    /* in which it was last asked */
    uint64_t asked_at;
    uint64_t round_trips[2]; /* of its last two answers */
    bool has_left;           /* the map, and is yet to be given the one that says so */

    /* Its last answer. */
    bool has_item;
    uint32_t shows; /* its client flags: a map's id and claim, or 0 */
    uint64_t token;
    bool is_damaged;
    int32_t lifetime;
    uint64_t since; /* when it first gave that answer */

    uint64_t claimed;      /* the claim of this proxy's that it shows, or 0 */
    uint64_t claim_before; /* what that has replaced */
    uint64_t claim_hash;   /* of the value that has just been sent with that claim, or 0 */
    bool is_mute;          /* it refuses to store the map */
    uint64_t retry_at;
    unsigned evictions;     /* since the map last changed */
    uint64_t foreign_lease; /* of another pool's map that it has shown, until it shows ours; or 0 */
    bool has_foreign_items;

    /* outages.c's. */
    uint32_t loss_outage; /* that was posted for the ledger's losses, up to the next count */
    unsigned losses_posted;
    uint32_t joining_outage;
    uint64_t joining_since;

    /* relay.c's. */
    uint32_t sent_stamp; /* the records up to this one are on a list */
    uint32_t listed_stamp;
    uint64_t full_since;

    /* roll.c's. */
    bool has_roll_answer; /* in this round */
    uint32_t roll_id;     /* or 0 */
    uint64_t roll_since;
    char *roll_text;

    struct site_refill refill;

    bool gains_keys;        /* in the change that is wanted */
    struct cleaning *gains; /* of the keys that it is to get */
    struct cleaning *rest;  /* of what it must not serve when it is back in */
};

struct follower {
    struct domain *domain;
    const struct domain_part *part; /* in the current view */
    struct wish wish;
    uint64_t wish_id; /* placement_routing_id() */
    uint64_t file_id; /* what the roll compares: that without `discover`'s answers, and the lease */
    bool is_wish_spent; /* the map has had it, so another answer to `discover` may replace it */

    struct site **sites; /* by address */
    size_t site_count;
    bool has_all_sites; /* that the map names */

    struct map *map;             /* the highest that it knows. It goes by the domain's. */
    uint64_t claim;              /* the highest that the servers have last shown */
    struct map *draft;           /* of its successor, or NULL */
    struct packed_map packed[2]; /* `map`, without and with this proxy's claim, once needed */
    uint64_t term;
    uint64_t term_began;
    uint64_t lease_until;
    uint32_t served;      /* the id of the map that the lease is on */
    bool is_established;  /* it has had a clean round */
    bool may_step;        /* its claim has stood */
    bool wants_step;      /* in this round */
    uint64_t eager_until; /* see change.c */
    uint64_t round_began;
    uint64_t next_round;

    uint64_t gains_purpose; /* the wish and the term for which the sites have `gains_keys` */
    struct roll *roll;
    struct refill *refill; /* that this proxy runs, or NULL */
    struct feed **feeds;
    size_t feed_count;
    struct domain_status status; /* being gathered in this round */
};

/* Declares `site`. */
#define FOR_EACH_SITE(follower)                                                          \
    for (struct site **next_site = (follower)->sites, *site;                             \
         next_site != (follower)->sites + (follower)->site_count && (site = *next_site); \
         next_site++)

/* Declares `pool`. Walks through a layout's pools in the domain. */
#define FOR_EACH_POOL(follower, layout)                                                            \
    for (const struct pool *pool = (layout)->pools; pool < (layout)->pools + (layout)->pool_count; \
         pool++)                                                                                   \
        if (pool->lease == &(follower)->domain->lease)

void follower_forget_packed(struct follower *follower);

/* The key of the map's item, with `suffix` after it. */
void follower_key(char key[OWN_KEY_SIZE], const char *suffix);

/* Gives it the sites and the wish of its part in a view that has just become current. */
void follower_adopt_part(struct follower *follower, const struct domain_part *part);
void follower_drop_sites(struct follower *follower);

/* Brings `is_member` and `has_all_sites` up to date. */
void follower_mark_members(struct follower *follower);

struct site *follower_site(const struct follower *follower, const struct address *server);

/* The map as it will be if the edits so far are posted. */
static inline const struct map *follower_next(const struct follower *follower)
{
    return follower->draft ? follower->draft : follower->map;
}

/* The successor to edit, which is posted at the end of the round. */
struct map *follower_edit(struct follower *follower);

/* Call it before an edit that is a step. If it returns false, the follower sets about a claim. */
static inline bool follower_may_step(struct follower *follower)
{
    follower->wants_step = true;
    return follower->may_step;
}

static inline bool follower_has_lease(const struct follower *follower)
{
    return clock_now() < follower->lease_until;
}

/* Whether the current view has the map's placements. */
static inline bool follower_view_is_current(const struct follower *follower)
{
    return follower->part->term == follower->term;
}

/* Has the next round begin by then. */
void follower_hurry(struct follower *follower, uint64_t by);

/* Adds to the status. */
void follower_wait_for(struct follower *follower, bool is_proxy, const char *name,
                       const char *reason, ...) __attribute__((format(printf, 4, 5)));

/* For a call. Its callback asks site_release() whether the site still matters. */
struct site *site_retain(struct site *site);
bool site_release(struct site *site);

static inline bool site_shows(const struct site *site, const struct map *map)
{
    return site->shows - map->id < MAP_CLAIMS;
}

/* Whether this proxy cannot use the server now. */
static inline bool site_fails(const struct site *site)
{
    return !site->has_answered || !server_is_up(site->server);
}

/* Whether it has a say in this round. */
static inline bool site_counts(const struct site *site)
{
    return site->is_carrier && site->has_answered && site->server->map.is_trusted &&
           !site->server->map.is_contested;
}

/* Whether it cannot be relied on to keep the map. */
static inline bool site_is_forgetful(const struct site *site)
{
    enum { EVICTIONS_MAX = 3 };
    return site->is_mute || site->evictions >= EVICTIONS_MAX;
}
