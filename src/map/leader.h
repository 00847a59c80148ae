/*
 * The decisions that need the roll call, and the work that one proxy does for all: it begins and
 * ends changes, takes servers out, and cleans them.
 */
#pragma once

#include "map/sightings.h"

/* Starts zeroed. */
struct leader {
    uint64_t swept;       /* keys and servers, when it last looked */
    uint64_t advanced_at; /* when that last rose */
    struct waits proxies; /* that the last whole roll had to wait for */
};

/* Call whenever the follower has another map. */
void leader_note_map(struct leader *leader, struct follower *follower);

/* After a clean round. It also fills in the follower's status, whoever leads. */
void leader_tend(struct leader *leader, struct follower *follower,
                 const struct sightings *sightings);
