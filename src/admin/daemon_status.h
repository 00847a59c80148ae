/* What the daemon gives the admin port: a status that it keeps current, and a way to reload. */
#pragma once

#include <time.h>

#include "config/report.h"
#include "placement/snapshot.h"
#include "plan/plan.h"

struct daemon_status {
    const struct snapshot *snapshot;
    unsigned worker_count;
    bool draining;
    bool stuck; /* a worker or the janitor has stopped running */
    time_t started_at;
    uint64_t reloads_applied;
    uint64_t reloads_failed;
    time_t last_reload_at; /* 0 before the first */
    bool last_reload_failed;
    char *last_reload_message;  /* the summary, or the errors, one on each line; or NULL */
    char *last_reload_warnings; /* one on each line; or NULL */
};

/* Called once when a reload ends: `plan` is NULL if it failed. Both are borrowed for the call. */
typedef void reload_callback(const struct plan *plan, const struct config_report *report,
                             void *context);

struct reload_terms {
    bool force;            /* as in maps_want() */
    reload_callback *done; /* may run before the request returns, or after admin_stop() */
};

/* Asks for a reload. `terms` is borrowed for the call. */
typedef void reload_function(const struct reload_terms *terms, void *context);
