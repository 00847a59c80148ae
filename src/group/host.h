/* What a group needs from the rest of the main thread. */
#pragma once

#include "placement/snapshot.h"

struct group_host {
    /* Passes them on to maps_want(), and makes a snapshot. */
    void (*want)(const struct layout *layout, bool force);

    /* NULL before the first of those. */
    const struct snapshot *(*snapshot)(void);

    /* What a `discover` name has given since then, for the caller to free: see dns_discover(). */
    struct discovery (*discover)(const struct address *name, uint64_t since);
};
