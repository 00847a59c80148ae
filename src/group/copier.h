/*
 * The key copiers/ADDRESS/NAME: this member has copied items from a server that was owed, and would
 * have to delete them after a loss (spread.h). If it ends first, the leader goes by this key.
 *
 * The value is {"made_up": SERIAL}: the last of the agreement's losses there that it has dealt
 * with.
 */
#pragma once

#include "group/spread.h"
#include "group/txn.h"

/* One server's. Starts zeroed. */
struct copier {
    struct attempt attempt;
    bool in_doubt; /* of the rest: a write may have taken effect, or not */
    bool exists;
    json_int_t made_up;
    int64_t lease; /* under which it was written */
};

/* Call often. Keeps the key true. */
void copier_tend(struct copier *copier, const char *address, const struct spread *spread);

/* Adds to `txn` what that takes, if anything. */
void copier_add(struct copier *copier, struct txn *txn, const char *address,
                const struct spread *spread);

/* Whether etcd has no such key, and none is on its way. */
bool copier_is_idle(const struct copier *copier);
