/* What all threads know of the flushes that clients have sent. Any thread may call these. */
#pragma once

#include "backend/view.h"

struct flush {
    uint64_t due;     /* when it takes effect, or 0 for at once */
    bool of_one_pool; /* it came through that pool's port */
};

void flushes_begin(const struct view *view, struct flush flush);
void flushes_end(struct flush flush, bool refused_by_all);

/* Counts the flushes that have ended. */
uint64_t flushes_ended(void);

/*
 * Whether a flush has been under way since flushes_ended() returned `ended`. One under a later
 * snapshot than the view's always counts, since it may have left out some of its servers.
 */
bool flushes_since(uint64_t ended, const struct view *view);

/* Whether, at any time since `since`, a delayed flush had emptied some servers and not others. */
bool flushes_fell_due(uint64_t since);

/* A server that joins before a delayed flush falls due is flushed then too, unless all refused. */
void flushes_catch_up(struct server *newcomer);

/* The same for flushes of one pool, which each pool's newcomers take over from its members. */
void flushes_catch_up_pools(const struct layout *before, const struct layout *after);

/* Tells the observer when that flush falls due, and takes the time back after a restart. */
void flushes_report(void);
void flushes_restore(uint64_t due);

/* After a restart, only the servers' ledgers tell of a delayed flush of one pool. */
void flushes_restore_of_pool(uint64_t due);
