/*
 * A snapshot in the journal, as far as its successor depends on it. In order:
 *
 *   servers     their ids
 *   layouts     each once, the snapshot's own first; the rest refers to them by number
 *   eras        likewise
 *   hand-overs  one for each pool
 *   marks       a list for each server; their tokens are in entries of their own
 */
#pragma once

#include "cluster/snapshot.h"
#include "state/stored_layout.h"

void stored_snapshot_encode(struct encoder *out, const struct snapshot *snapshot);

/* Has `revival` make its servers and watermarks. NULL if the bytes make no sense. */
struct snapshot *stored_snapshot_decode(struct span bytes, struct revival *revival,
                                        struct keyring *keyring);
