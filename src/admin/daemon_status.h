/* What the daemon gives the admin port: a status that it keeps current, and a way to reload. */
#pragma once

#include <time.h>

#include "config/report.h"
#include "placement/snapshot.h"
#include "plan/plan.h"

/* An upgrade counts as a reload. If it fails, `last_message` starts with this. */
#define UPGRADE_FAILED "upgrade failed: "

/* control/reload.c writes it, and an upgrade carries it over. */
struct reload_status {
    uint64_t applied;
    uint64_t failed;
    time_t last_at; /* 0 before the first */
    bool last_failed;
    char *last_message;  /* the summary, or the errors, one on each line; or NULL */
    char *last_warnings; /* one on each line; or NULL */
};

struct daemon_status {
    const struct snapshot *snapshot; /* control/snapshots.c sets it */
    unsigned worker_count;
    bool draining;
    bool stuck; /* the watchdog has found that a worker or the janitor has stopped running */
    time_t started_at;
    struct reload_status reloads;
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
