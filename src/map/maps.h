/* The main thread's side of the maps: what this proxy wants, and the snapshots that follow them. */
#pragma once

#include <event2/event.h>

#include "map/domain.h"
#include "placement/snapshot.h"

/*
 * `on_news` runs from the loop whenever a map or a status has changed. `id` is that of an earlier
 * process whose records this one has whole, or else 0.
 */
void maps_start(struct event_base *base, const struct config *config, uint32_t id,
                void (*on_news)(void));

/* After every snapshot has been freed. */
void maps_stop(void);

/*
 * Before the first maps_want(). Takes over the last map that an earlier process knew. It counts for
 * no more than one on a server. `port_pool` is as in struct domain. `lease_until` is 0
 * unless this process has had a lease on it, before an upgrade.
 */
void maps_remember(const char *port_pool, struct map *map, uint64_t lease_until);

/* The map that maps_remember() was last given for that domain, or NULL. */
const struct map *maps_remembered(const char *port_pool);

/*
 * From now on this proxy wants the placement of `layout`, and has its settings. With `force`, it
 * does not wait for proxies that want another, or for new owners that are down.
 */
void maps_want(const struct layout *layout, bool force);

/* Whether maps_build() would route otherwise than `snapshot`, which may be NULL. */
bool maps_have_changed(const struct snapshot *snapshot);

/*
 * Builds the snapshot after `before`. A domain without a map yet gets the file's pools, and no
 * lease.
 */
struct snapshot *maps_build(const struct snapshot *before);

/* Frees the domains that no snapshot of this generation or a later one has. */
void maps_collect(uint64_t oldest_generation);

/* Whether `snapshot` was built from a map in every domain. */
bool maps_are_known(const struct snapshot *snapshot);

/* Whether `snapshot` routes by what this proxy wants, in every domain whose map it knows. */
bool maps_are_in_force(const struct snapshot *snapshot);

/* Whether every domain still routes as in `snapshot`, and has a lease on that. */
bool maps_are_leased(const struct snapshot *snapshot);

/* What the admin port shows of a domain. */
struct domain_report {
    bool has_map;
    bool has_lease;
    bool is_in_force; /* what this proxy wants */
    enum map_stage stage;
    uint64_t epoch;
    struct map_outcome outcome;
    struct domain_status status;
};

/* All zeros for a mirror, which has no map. */
struct domain_report maps_report(const struct snapshot *snapshot, const struct pool *pool);

/* A copy of the domain's map for the caller to free, or NULL. */
struct map *maps_copy(struct domain *domain);

/*
 * False once every domain has had a round that began after `since`, and its status has no news. A
 * proxy that stops waits a moment for that.
 */
bool maps_may_have_news(uint64_t since);
