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

/* Call it whenever the agreement, the file or the snapshot may have changed. */
void wish_review(void);

/* Call often. */
void wish_tend(void);

/* Goes on without the proxies that want something else. */
void wish_force(void);

/* Whether the maps have the agreement's placement. */
bool wish_has_arrived(void);

/* The pool or hash_key of the agreement that its file lacks, as a phrase; or NULL. */
const char *wish_lack(void);

/* Whether it goes by a file that was reloaded while etcd was away. An upgrade keeps that. */
bool wish_is_edited(void);
void wish_set_edited(void);
