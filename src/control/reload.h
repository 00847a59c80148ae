/* Puts a configuration in force: the first one, and then the file as it reads at each request. */
#pragma once

#include "admin/admin.h"

/*
 * Applies or refuses `first`, whose listeners must be prepared, then calls `started` from the loop.
 * Borrows its arguments until reload_stop(); `path` may be NULL.
 */
void reload_start(struct config *first, const char *path, struct daemon_status *status,
                  bool is_upgrade, void (*started)(bool is_applied));

/* A reload_function whose `terms` may be NULL. Requests during a reload share one more. */
void reload_request(const struct reload_terms *terms, void *context);

/* Reloads from `text`, as a watch_callback. False if another reload is under way. */
bool reload_from(const char *text, size_t length);

bool reload_is_under_way(void);

/* Of the file as it was last applied, or NULL without one. */
const char *reload_running_text(void);

/* Refuses the requests that are waiting, and all later ones, with this static phrase. */
void reload_stop(char *cause);

/* At the end. */
void reload_release(void);
