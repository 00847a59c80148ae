/* The HTTP port. It runs on the main thread's event loop. */
#pragma once

#include <event2/event.h>

#include "admin/daemon_status.h"
#include "config/report.h"
#include "plan/plan.h"

/* Called once when a reload ends: `plan` is NULL if it failed. Both are borrowed for the call. */
typedef void reload_callback(const struct plan *plan, const struct config_report *report,
                             void *context);

struct reload_terms {
    bool force;            /* as in maps_want() */
    reload_callback *done; /* may run before the request returns, or after admin_stop() */
};

/* Asks for a reload. `terms` is borrowed for the call. */
typedef void reload_function(const struct reload_terms *terms, void *context);

struct admin;

/*
 * Takes over `listener`, a non-blocking listening socket. `status` must outlive the port, and have
 * the first snapshot already. `host` is that of the `admin` line.
 */
struct admin *admin_start(struct event_base *base, int listener, const char *host,
                          const struct daemon_status *status, reload_function *reload);

/*
 * What new connections and requests need from now on. Either may be NULL; neither is borrowed.
 * `token` is as for bearer_admit().
 */
void admin_guard(struct admin *admin, SSL_CTX *tls, const char *token);

/* Closes the port at any time. Requests that still wait for a change or the group are cut off. */
void admin_stop(struct admin *admin);

/* Takes no more connections. Those that it has are served until admin_stop(). */
void admin_close_listener(struct admin *admin);

/* Whether it has no connection. */
bool admin_is_idle(const struct admin *admin);
