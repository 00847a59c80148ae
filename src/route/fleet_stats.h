/*
 * The servers' replies to `stats` and `stats settings`, combined as if they were one server.
 * A server that does not answer counts as it last did. Each key space has figures of its own. Any
 * thread may call these functions.
 */
#pragma once

#include <stdio.h>

#include "placement/snapshot.h"
#include "protocol/codec.h"
#include "protocol/text.h"

/* Only the first two are combined here. */
enum stats_topic {
    TOPIC_GENERAL,
    TOPIC_SETTINGS,
    TOPIC_ITEMS,
    TOPIC_SLABS,
    TOPIC_CACHEDUMP,
    TOPIC_CONNS,
    TOPIC_METADUMP, /* `lru_crawler metadump`, which is carried out as a `stats` command */
    TOPIC_MGDUMP,
    TOPIC_RESET,
};

enum { FIGURES_MAX = 40 };

/* The figures of one topic. */
struct fleet_stats {
    enum stats_topic topic;
    uint32_t space;
    uint64_t values[FIGURES_MAX];
    bool known[FIGURES_MAX];
};

/* Takes in one server's reply. `asked_at` is a time no later than when the server was asked. */
void fleet_stats_note(uint32_t space, const struct server *server, enum stats_topic topic,
                      struct span reply, unsigned own_items, uint64_t asked_at);

/*
 * Counters hold all that any server has reported for that space, so only a reset makes them fall.
 * Sizes and settings are those of `servers`.
 */
struct fleet_stats fleet_stats_combine(uint32_t space, struct server *const *servers, size_t count,
                                       enum stats_topic topic);

/* Counts from the servers' latest replies on. */
void fleet_stats_reset(uint32_t space);

/* The counters, for an upgrade. */
void fleet_stats_pack(struct encoder *out);
void fleet_stats_unpack(struct decoder *in);

/* Lowers the named figure to `limit`, or sets it to that if no server has given it. 1 is yes. */
void fleet_stats_limit(struct fleet_stats *stats, const char *name, uint64_t limit);

/* Writes the STAT lines. A setting that no server has given is left out. */
void fleet_stats_write(const struct fleet_stats *stats, FILE *out);
