/*
 * Makes this proxy one of a group. Through etcd, the members settle which placement they want, and
 * the maps carry that out. All of it runs on the main thread.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "group/host.h"

/* Borrows `host`. */
void group_start(struct event_base *base, const struct config *config,
                 const struct group_host *host);
bool group_is_on(void);

/* Before the first offer. Runs the loop for half a second at most, for etcd's agreement. */
void group_await_agreement(void);

/* Hands over a file that has been read. The host is given what to want before this returns. */
void group_offer(struct layout *file, bool force);

/* The same file, with other answers to `discover`. */
void group_rediscover(struct layout *file);

/* The maps have news, and the host's snapshot follows them. */
void group_note_maps(void);

/* The JSON is borrowed for the call, which may come before the function returns. */
typedef void group_callback(json_t *json, void *context);

/* Tells how things stand, from memory. A new reference. */
json_t *group_status(void);

/* The status, with "members" from etcd. */
void group_fetch_members(group_callback *done, void *context);

/*
 * The status, with "outcome": "applied" once the maps have the last file offered,
 * "file_differs" if the group keeps another placement, or else "waiting" after a few seconds.
 */
void group_await_outcome(group_callback *done, void *context);

/* Runs every callback that is still owed. */
void group_answer_all(void);

/* Says goodbye, running the loop for a second at most. Does nothing outside a group. */
void group_stop(void);
