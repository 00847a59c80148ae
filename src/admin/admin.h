/* The HTTP port. It runs on the main thread's event loop. */
#pragma once

#include <event2/event.h>
#include <time.h>

#include "cluster/snapshot.h"
#include "config/report.h"
#include "plan/plan.h"

/* What the port shows of the daemon, which keeps it current. */
struct daemon_status {
    const struct snapshot *snapshot;
    unsigned worker_count;
    bool draining;
    time_t started_at;
    uint64_t reloads_applied;
    uint64_t reloads_failed;
    time_t last_reload_at; /* 0 before the first */
    bool last_reload_failed;
    char *last_reload_message; /* the summary, or the errors, one on each line; or NULL */
};

/* Called once when a reload ends: `plan` is NULL if it failed. Both are borrowed for the call. */
typedef void reload_callback(const struct plan *plan, const struct config_report *report,
                             void *context);

/* Asks for a reload. `done` may run before this returns, and always runs before admin_stop(). */
typedef void reload_function(reload_callback *done, void *context);

struct admin;

/*
 * Takes over `listener`, a non-blocking listening socket. `status` must outlive the port, and have
 * the first snapshot already.
 */
struct admin *admin_start(struct event_base *base, int listener, const struct daemon_status *status,
                          reload_function *reload);
void admin_stop(struct admin *admin);
