/* What the admin port shows of the daemon, which keeps it current. */
#pragma once

#include <time.h>

#include "placement/snapshot.h"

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
