/* Makes this proxy one of a group, through etcd. All of it runs on the main thread. */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "group/host.h"

/* Borrows `host`. Nothing is served until group_offer() has been called. */
void group_start(struct event_base *base, const struct config *config,
                 const struct group_host *host);
bool group_is_on(void);

/*
 * Hands over a file that has been read. Its settings apply here at once, but for its placement.
 * Returns whether the group will be asked to change to that.
 */
bool group_offer(const struct layout *file);

/* The JSON is borrowed for the call, which may come before the function returns. */
typedef void group_callback(json_t *json, void *context);

/* Tells how things stand, from memory. A new reference. */
json_t *group_status(void);

/* The status, with "members" from etcd. */
void group_fetch_members(group_callback *done, void *context);

/*
 * The status, with "outcome": "applied" once every member routes by the last file offered,
 * "file_differs" if the group keeps another placement, or else "waiting" after a few seconds.
 */
void group_await_outcome(group_callback *done, void *context);

/* Runs every callback that is still owed. */
void group_answer_all(void);

/* After the workers have stopped. Says goodbye, running the loop for a second at most. */
void group_stop(void);
