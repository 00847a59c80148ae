/* One thread's hold on a snapshot, which lasts while a request or job that began under it does. */
#pragma once

#include "cluster/snapshot.h"

struct view {
    const struct snapshot *snapshot;
    const struct layout *layout;
    bool has_policies; /* some pool hands over, replicates or caches, or has just stopped */
    size_t users;
    struct view *newer;
};

extern _Thread_local struct view *current_view;

/* Main thread: before the threads start, and before each snapshot is sent to them. */
void views_set_thread_count(unsigned count);
void views_announce(const struct snapshot *snapshot);

/* Any thread that holds a view. */
uint64_t views_newest_generation(void);

/* Any thread. */
uint64_t views_oldest_generation(void);

/* Whether no thread can still write a key where a placement before this view's had it. */
bool view_placement_is_agreed(const struct view *view);

/* Whether a job of an earlier view may have an unverified copy out, of any key of the pool. */
bool view_awaits_copies(const struct view *view, const struct pool *pool);

/* Whether every other thread has let go of this view's snapshot. */
bool view_is_held_alone(const struct view *view);

/* Makes `snapshot` this thread's current one. */
void view_adopt(const struct snapshot *snapshot);

/* Adopts the snapshot last announced, if this thread has not yet. It may skip some. */
void view_catch_up(void);

/* Lets go of the current view. The thread may end once it holds none. */
void view_abandon(void);
bool views_held(void);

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
