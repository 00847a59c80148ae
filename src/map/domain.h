/*
 * A domain is the pools that share a map. The main thread writes the placement that its file wants,
 * and builds snapshots from the map. The janitor reads the first and writes the second.
 */
#pragma once

#include <pthread.h>

#include "map/map.h"
#include "server/lease.h"

enum { PROXY_NAME_SIZE = 96, REASON_SIZE = 256, WAITS_MAX = 8 };

/* This process, as the other proxies know it. It is set before the janitor starts. */
extern struct identity {
    uint32_t id; /* names it as a debtor; a later process keeps it only with all its records */
    char name[PROXY_NAME_SIZE];
    char group[KEY_MAX + 1]; /* the `group` setting, which is only a part of the map's key */
} identity;

/* One thing that a change, or a server's return, waits for. */
struct wait {
    bool is_proxy; /* else a server */
    char name[ADDRESS_TEXT_MAX];
    char reason[REASON_SIZE]; /* with the remedy; it continues the sentence "NAME ..." */
};

struct waits {
    struct wait list[WAITS_MAX];
    size_t count; /* may be more than are listed */
};

struct domain_status {
    bool file_differs; /* the map has another placement or lease, and is not learning ours */
    bool is_cleaning;  /* for the change that the file asks for */
    char leader[PROXY_NAME_SIZE];        /* empty while nothing is pending */
    char silent_leader[PROXY_NAME_SIZE]; /* an earlier one that the next step waits for, or empty */
    char awaited_by[PROXY_NAME_SIZE]; /* a proxy whose change this one's file holds up, or empty */
    char refusal[REASON_SIZE];        /* why it cannot serve at all, or empty */
    struct waits waits;
    bool has_news; /* a failed write, a flush or a first write is yet to be posted in the map */
};

/* The placement and the lease that this proxy wants the map to have. */
struct wanted_placement {
    json_t *pools;
    uint64_t lease;
    uint64_t count; /* rises with each reload, and each new answer to `discover` */
    bool is_forced; /* as in maps_want() */
};

struct domain {
    struct lease lease;
    char *port_pool; /* the name of its pool if only that pool's ports reach it; else NULL */

    pthread_mutex_t mutex; /* guards the next four */
    struct wanted_placement wanted;
    struct map *map; /* NULL until one is known */
    uint64_t term;   /* rises whenever the map routes otherwise; 0 without one */
    struct domain_status status;
    _Atomic uint64_t status_at; /* when the round began that `status` is from; set after it */

    uint64_t inherited_lease; /* when the one from before an upgrade ends, or 0 */
    struct tracker *tracker;  /* the janitor's */
};

/* Main thread, while no other runs. Returns an eventfd that domains_notify() makes readable. */
int domains_open_eventfd(void);
void domains_close_eventfd(void);

/* The janitor calls it after it has changed a domain's map or status. */
void domains_notify(void);

/* The main thread calls it before it reads the domains. */
void domains_clear_eventfd(void);
