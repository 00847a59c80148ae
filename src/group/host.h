/* What a group needs from the rest of the main thread. */
#pragma once

#include "placement/snapshot.h"

struct group_host {
    /* Calls maps_want(), and makes a snapshot. */
    void (*want)(const struct layout *layout, bool force);

    /* The current one; NULL before the first want(). */
    const struct snapshot *(*snapshot)(void);

    /* As dns_discover(). */
    struct discovery (*discover)(const struct discover *source, uint64_t since);
};
