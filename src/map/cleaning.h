/* Lists a server, and deletes what it must not serve. A few servers are cleaned at a time. */
#pragma once

#include "map/follower.h"

enum cleaning_kind {
    CLEAN_GAINS,    /* the keys that the wanted placement gives it, and that it does not keep now */
    CLEAN_ALL,      /* all of its keys */
    CLEAN_BY_FLUSH, /* everything, as a client has asked */
    CLEAN_OLD_COPIES, /* see old_copies.h */
};

/*
 * Call after each clean round, until it returns true. `slot` is one of the site's, and a cleaning
 * in it for another `purpose` starts afresh. Adds to the follower's status what hinders it.
 */
bool cleaning_tend(struct cleaning **slot, struct site *site, enum cleaning_kind kind,
                   uint64_t purpose);

/* Calls off those of the follower that it has ceased to tend. */
void cleanings_drop_idle(const struct follower *follower);

/* Call when the janitor's view has changed. Calls off those whose sites have gone. */
void cleanings_review(void);
