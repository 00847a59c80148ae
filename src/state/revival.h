/* The servers, ledgers and watermarks that a journal names, made anew and found by their old ids.
 */
#pragma once

#include "cluster/server.h"
#include "state/format.h"

struct id_map {
    struct id_pair *pairs; /* ordered by id */
    size_t count;
};

/* Starts zeroed. It holds a reference to all that it makes. */
struct revival {
    struct id_map descriptions; /* of every server in the file, in use or not */
    struct id_map servers;
    struct id_map ledgers;
    struct id_map watermarks;
    uint64_t clock_shift; /* from the writer's clock to this one's; it may wrap round */
};

void revival_destroy(struct revival *revival);

/* Takes note of an ENTRY_SERVER. False if it makes no sense. */
bool revival_describe_server(struct revival *revival, const struct entry *entry);

/* Makes the server, and its ledger unless an alias has. NULL if it is undescribed, or exists. */
struct server *revival_make_server(struct revival *revival, uint32_t id);

/* Makes a watermark, pending and armed, in a ledger that has been made; or finds it. */
struct watermark *revival_make_watermark(struct revival *revival, uint32_t ledger_id, uint32_t id);

/* Each returns NULL for what has not been made. */
struct server *revival_server(const struct revival *revival, uint64_t id);
struct ledger *revival_ledger(const struct revival *revival, uint64_t id);
struct watermark *revival_watermark(const struct revival *revival, uint32_t ledger_id, uint32_t id);

/* The writer's instant on this clock, or 1 if it lies before that began. Keeps 0 and UINT64_MAX. */
uint64_t revival_instant(const struct revival *revival, uint64_t instant);
