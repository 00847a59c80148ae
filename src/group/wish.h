/*
 * Chooses the placement that this member wants the maps to have. The first that applies:
 *
 *   its file                  after a reload or a start without etcd, until it is in touch again
 *   the agreement's origin    at the start, to find the maps, which may not be on its servers yet
 *   what the maps have        while it waits for etcd at the start, or its file lacks something
 *   its file                  while that is being proposed
 *   the agreement
 *
 * Nothing moves until all running proxies want the same, so none of these can do harm alone.
 */
#pragma once

#include "group/host.h"

void wish_start(const struct group_host *host);
void wish_stop(void);

/* After a file has been read, and given to proposal_set_file(). */
void wish_note_file(bool force);

/*
 * Chooses again; call it whenever the agreement, the file or the snapshot may have changed. The
 * maps are told of a new choice, or of any if it `insists`. `force` is as for maps_want().
 */
void wish_review(bool insists, bool force);

/* Call often. Returns whether it has to choose again. */
bool wish_tend(void);

/* Whether the maps have the agreement's placement. */
bool wish_has_arrived(void);

struct wish_status {
    const char
        *lack;      /* the agreement's pool or hash_key that its file lacks, as a phrase; or NULL */
    bool is_edited; /* it goes by a file that was reloaded while etcd was away */
};

struct wish_status wish_status(void);

/* An upgrade keeps `is_edited`. */
void wish_set_edited(void);
