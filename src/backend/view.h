/* A view is one thread's reference to a snapshot. It lasts until its last request or job ends. */
#pragma once

#include "base/loop.h"
#include "placement/snapshot.h"
#include "protocol/command.h"

struct view {
    const struct snapshot *snapshot;
    const struct layout *layout;
    const struct rules *rules; /* the layout's, or NULL */
    bool has_policies; /* some pool hands over, replicates or caches, or has just been rerouted */
    bool has_miss_lock;
    size_t users;
    struct view *newer;
};

extern _Thread_local struct view *current_view;

/* Main thread: before the threads start, and before each snapshot is sent to them. */
void views_set_thread_count(unsigned count);
void views_announce(const struct snapshot *snapshot);

/* For a thread that holds a view: the generation of the snapshot that was last announced. */
uint64_t views_newest_generation(void);

/* Any thread. The oldest generation of which some thread has a view. */
uint64_t views_oldest_generation(void);

/*
 * Whether all work from before the pool was last rerouted has ended, on every thread. A slow server
 * can put that off.
 */
bool view_is_settled(const struct view *view, const struct pool *pool);

static inline uint64_t view_rerouted_at(const struct view *view, const struct pool *pool)
{
    return view->snapshot->rerouted_at[pool->index];
}

/*
 * Whether the command is for a pool that has been removed, on a server that no pool uses now.
 * No client may wait for it. A reload that brings the server back pins it then.
 */
bool view_is_stray(const struct view *view, const struct server *server,
                   const struct command *command);

/* Makes `snapshot` this thread's current one. */
void view_adopt(const struct snapshot *snapshot);

/* Adopts the snapshot last announced, if this thread has not yet. It may skip some. */
void view_catch_up(void);

/* Lets go of the current view. The thread may end once it holds none. */
void view_abandon(void);
bool views_held(void);

/* At the end of this pass, frees the old views without users, and closes the links that only they
 * needed. */
void view_retire_unused(void);

static inline struct view *view_acquire(void)
{
    current_view->users++;
    return current_view;
}

static inline void view_release(struct view *view)
{
    if (--view->users == 0)
        view_retire_unused();
}
