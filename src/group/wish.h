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

/* After proposal_offer(). */
void wish_note_file(bool force);

/* Call it whenever the agreement, the file or the snapshot may have changed. */
void wish_review(void);

/* Call often. */
void wish_tend(void);

/* Goes on without the proxies that want something else. */
void wish_force(void);

/* Whether the maps have the agreement's placement. */
bool wish_has_arrived(void);

/* What its file lacks for the agreement, or NULL. */
const char *wish_lack(void);

/* Whether it goes by its file for want of etcd. An upgrade keeps that. */
bool wish_is_own(void);
void wish_make_own(void);
