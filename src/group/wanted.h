/*
 * Chooses the placement that this member wants the maps to have. The first that applies:
 *
 *   its file                  after a reload or a start without etcd, until it is in touch again
 *   its file                  if the maps have left the agreement for it, likewise
 *   the agreement's origin    at the start, to find the maps, which may not be on its servers yet
 *   what the maps have        while it waits for etcd at the start, or its file lacks something
 *   its file                  while that is being proposed
 *   the agreement
 *
 * Nothing moves until all running proxies want the same, so none of these can do harm alone.
 */
#pragma once

#include "group/host.h"

void wanted_start(const struct group_host *host);
void wanted_stop(void);

/* After a file has been read, and given to proposal_set_file(). */
void wanted_note_file(bool force);

/*
 * Chooses again; call it whenever the agreement, the file or the snapshot may have changed. The
 * maps are told of a new choice, or of any if it `insists`. `force` is as for maps_want().
 */
void wanted_review(bool insists, bool force);

/* Call often. Returns whether it has to choose again. */
bool wanted_tick(void);

/* Whether the maps have the agreement's placement. */
bool wanted_has_arrived(void);

struct wanted_status {
    const char *lack; /* names the agreement's pool or hash_key that its file lacks; or NULL */
    bool wants_file;  /* since etcd is away */
    bool is_unsure;   /* whether the maps have left the agreement while it was out of touch */
};

struct wanted_status wanted_status(void);

/* An upgrade keeps `wants_file`. */
void wanted_keep_file(void);
