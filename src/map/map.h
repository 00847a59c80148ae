/*
 * Where a domain's keys go, and which of its servers are out: see docs/map.md. On the servers it is
 * JSON with these fields, under "format": 1.
 */
#pragma once

#include "map/placement.h"
#include "protocol/command.h"
#include "protocol/text.h"

enum {
    MAP_FORMAT = 1,
    MAP_OTHERS_MAX = 8,
    MAP_DEBTORS_MAX = 16,
    MAP_ANCESTORS_MAX = 8,
    MAP_CLAIMS = 1024, /* an item's client flags are its map's id plus less than this */
    MAP_ANYBODY = 0,   /* the debtor that stands for writes whose keys nobody knows */
};

enum map_stage { MAP_STABLE, MAP_LEARNING, MAP_SWITCHING, MAP_MOVING, MAP_DELETING };

extern const char *const map_stage_names[];

struct map_placement {
    json_t *pools;
    uint64_t id;      /* placement_routing_id() */
    uint64_t file_id; /* the same without `discover`'s answers */
};

/* A server that is leaving, out, joining or repaying: see docs/map.md. */
struct outage {
    struct address server;
    uint32_t id; /* changes whenever it stops joining */
    bool is_joining;
    bool is_repaying; /* joining, and no write skips it any more */
    bool missed_flush;
    uint32_t debtors[MAP_DEBTORS_MAX + 1]; /* the proxies that may have records of it */
    size_t debtor_count;
    size_t confirmed; /* how many of the first debtors may skip it */
};

/* Says that a replica has all its keys, for as long as it has this boot: see refill.h. */
struct fill {
    struct address server;
    uint32_t boot;
};

struct delayed_flush {
    uint32_t space;  /* of the one pool that it empties, or 0 for the whole domain */
    uint32_t server; /* a hash of one of that pool's addresses, which finds it under another name */
    uint32_t id;
    uint32_t seconds; /* since the map's delayed flushes last changed */
};

/* How the last hand-over ended. */
struct map_outcome {
    uint64_t keys_moved;
    uint64_t keys_lost;
    bool is_swept;
};

struct map {
    uint32_t lineage;                      /* the same in all successors of a first map */
    uint64_t step;                         /* the claim under which the last step was posted */
    uint64_t epoch;                        /* rises with each amendment too */
    uint32_t id;                           /* random, and never 0 */
    uint32_t ancestors[MAP_ANCESTORS_MAX]; /* of the same step: their ids, newest first, then 0s */
    uint32_t claimer; /* the id of the proxy whose claim the item has; never read back */
    uint64_t lease;
    uint64_t longest_lease; /* of its own and its predecessor's */
    bool is_written;        /* some client has written to the domain */

    enum map_stage stage;
    uint32_t change; /* random; new with each `learning` */
    struct map_placement current;
    struct map_placement others[MAP_OTHERS_MAX]; /* newest first; while learning, the next one */
    size_t other_count;
    struct map_outcome outcome;

    json_t *addresses; /* by server name: the IP address and port at which all proxies use it */
    struct outage *outages;
    size_t outage_count;
    struct fill *fills;
    size_t fill_count;

    struct delayed_flush *flushes; /* at most one for each space */
    size_t flush_count;
};

/* A random id that is not 0, even with up to MAP_CLAIMS added. */
uint32_t map_random_id(void);

/* Retains `pools`. */
struct map_placement map_placement_of(json_t *pools);

/* The first map of a lineage. */
struct map *map_new(json_t *pools, uint64_t lease);

/* It shares nothing with `map`, so it may go to another thread. */
struct map *map_copy(const struct map *map);

/* A cheaper copy for the same thread. It shares the placements, which are never edited. */
struct map *map_share(const struct map *map);

/* Takes NULL too. */
void map_free(struct map *map);

enum map_fault { MAP_DAMAGED, MAP_NEWER };

/* NULL, with `*fault` set, unless the text is a good map. */
struct map *map_parse(struct span text, enum map_fault *fault);

/* As JSON. The caller frees it. */
char *map_write(const struct map *map);

/* The value of its item: the JSON, deflated by zlib if it is long. map_parse() takes either. */
struct packed_map {
    char *bytes; /* for the caller to free */
    size_t length;
};

struct packed_map map_pack(const struct map *map);

/* Whether `a` is to replace `b`. */
static inline bool map_outranks(const struct map *a, const struct map *b)
{
    if (a->step != b->step)
        return a->step > b->step;
    return a->epoch != b->epoch ? a->epoch > b->epoch : a->id > b->id;
}

/* Whether `map` is known to have come of `other` by amendments alone. */
bool map_amends(const struct map *map, const struct map *other);

/* Whether both have the same placements, at the same stage. */
bool map_routes_alike(const struct map *a, const struct map *b);

/* A new object, whose keys are the addresses in all its placements. */
json_t *map_addresses(const struct map *map);

/* NULL for a server that is in. */
struct outage *map_outage(const struct map *map, const struct address *server);

/* Whether the debtor is among the first `count`. */
bool outage_has_debtor(const struct outage *outage, uint32_t debtor, size_t count);

/* The rest edit a copy that is yet to be posted. */

/* Makes it the successor: a step under that claim, or with 0 an amendment. */
void map_number(struct map *map, uint64_t claim);

/* Makes the server leave, unless it is leaving or out already. */
struct outage *map_take_out(struct map *map, const struct address *server);
void map_remove_outage(struct map *map, const struct outage *outage);

/* Adds a proxy's id, unless it is covered. Past MAP_DEBTORS_MAX, adds MAP_ANYBODY instead. */
void outage_add_debtor(struct outage *outage, uint32_t debtor);
void outage_remove_debtor(struct outage *outage, uint32_t debtor);

/* Notes where a server's name leads, unless the endpoint is empty. */
void map_set_address(struct map *map, const struct address *name, const struct endpoint *endpoint);

/* Replaces what the map says of that server. */
void map_set_fill(struct map *map, struct fill fill);

/* Replaces the delayed flush for that space. An id of 0 only removes it. */
void map_set_flush(struct map *map, struct delayed_flush flush);

/* Begins to learn `pools`. The map is `stable` or `moving`, with room for another placement. */
void map_begin_change(struct map *map, json_t *pools);

/* Goes on to the next stage. */
void map_advance(struct map *map);

/* Goes straight to `pools`, with no hand-over. Every server leaves, to be cleaned of all keys. */
void map_replace_placement(struct map *map, json_t *pools);
