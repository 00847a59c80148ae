/* Stale items that release 0.2.0 hid on a server. They are deleted before it is used. */
#pragma once

#include "backend/keydump.h"

/* Whoever sets it in a ledger owns it, and keeps it for as long as the janitor runs. */
struct old_copies {
    /* Whether a listed item is one of them. Only the janitor calls it. */
    bool (*covers)(const struct old_copies *copies, const struct dumped_key *key);
};
