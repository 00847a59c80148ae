/*
 * The decisions that need the roll call, and the work that one proxy does for all: it begins and
 * ends changes, takes servers out, and cleans them.
 */
#pragma once

#include "map/seen_maps.h"

/* Starts zeroed. */
struct leader {
    uint64_t swept;       /* keys moved plus servers swept, at the last round */
    uint64_t advanced_at; /* when that last rose */
    struct waits proxies; /* those on the roll whose file differs from this one's */
    uint64_t file_id;     /* that they differ from */
    struct {
        char name[PROXY_NAME_SIZE];
        uint64_t step; /* of the map then */
        uint64_t noted_at;
    } silent; /* the last leader that was late with its roll call */
};

/* Call whenever the tracker has another map. Gives the pools the outcome of another's sweep. */
void leader_note_map(struct leader *leader, struct tracker *tracker);

/* After a clean round. Takes part in the roll call, leads if it is to, and fills in the status. */
void leader_advance(struct leader *leader, struct tracker *tracker,
                    const struct seen_maps *seen_maps);
