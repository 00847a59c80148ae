/* Puts a configuration in force: the first one, and then the file as it reads at each request. */
#pragma once

#include "admin/admin.h"

/*
 * Applies or refuses `first`, whose listeners must be prepared, then calls `started` from the loop.
 * Borrows its arguments until reload_stop(); `path` may be NULL.
 */
void reload_start(struct config *first, const char *path, struct daemon_status *status,
                  bool is_upgrade, void (*started)(bool is_applied));

/* Reloads the file. `terms` may be NULL. All requests during a reload share the next one. */
void reload_request(const struct reload_terms *terms, void *context);

/* Reloads from `text`, as a watch_callback. False if another reload is under way. */
bool reload_from(const char *text, size_t length);

bool reload_is_under_way(void);

/* Refuses the requests that are waiting, and all later ones, with this static phrase. */
void reload_stop(char *cause);
