/* Lists a server, and deletes what it must not serve. A few servers are cleaned at a time. */
#pragma once

#include "map/tracker.h"

enum cleaning_kind {
    CLEAN_GAINS,    /* the keys that the wanted placement gives it, and that it does not keep now */
    CLEAN_ALL,      /* all of its keys */
    CLEAN_BY_FLUSH, /* everything, as a client has asked */
    CLEAN_OLD_COPIES, /* see old_copies.h */
};

/*
 * Starts or continues the cleaning in `slot`, a field of the site. Call it after each clean round,
 * until it returns true. Another `purpose` starts it again. Adds what it waits for to the status.
 */
bool cleaning_advance(struct cleaning **slot, struct site *site, enum cleaning_kind kind,
                      uint64_t purpose);

/* Cancels the tracker's cleanings for which cleaning_advance() was not called in this round. */
void cleanings_drop_idle(const struct tracker *tracker);

/* Call when the janitor's view has changed. Cancels the cleanings of sites that have gone. */
void cleanings_review(void);
