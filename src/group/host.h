/* What a group needs from the rest of the main thread. */
#pragma once

#include "cluster/snapshot.h"

struct shared_routing;
struct group_host {
    /* Makes a snapshot of it, puts that in force, and returns it. */
    const struct snapshot *(*publish)(const struct shared_routing *routing);

    /* Runs once, when the first snapshot is fit to serve by. */
    void (*start_serving)(void);

    /* Whether no thread uses an earlier snapshot any more. */
    bool (*is_settled)(const struct snapshot *snapshot);

    /* Whether a server's address is known. If not, its name is looked up. */
    bool (*resolves)(const struct address *server);

    /* What a `discover` name has given since then, for the caller to free: see dns_discover(). */
    struct discovery (*discover)(const struct address *name, uint64_t since);
};
