#include "backend/view.h"

#include <stdlib.h>
#include <sys/param.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/loop.h"

static unsigned thread_count;
static const struct snapshot *_Atomic newest_snapshot;
static _Atomic uint64_t oldest_generation_of[THREADS_MAX + 1];

_Thread_local struct view *current_view;
static _Thread_local struct view *oldest_view;
static _Thread_local uint64_t previous_generation; /* of the view before the current one */

void views_set_thread_count(unsigned count)
{
    thread_count = count;
}

void views_announce(const struct snapshot *snapshot)
{
    newest_snapshot = snapshot;
}

uint64_t views_newest_generation(void)
{
    return newest_snapshot->generation;
}

uint64_t views_oldest_generation(void)
{
    uint64_t oldest = UINT64_MAX;
    for (unsigned i = 0; i < thread_count; i++) {
        uint64_t generation = oldest_generation_of[i];
        oldest = MIN(oldest, generation);
    }
    return oldest;
}

static bool all_have_reached(uint64_t generation)
{
    static _Thread_local uint64_t oldest_seen; /* generations only rise */
    if (oldest_seen < generation)
        oldest_seen = views_oldest_generation();
    return oldest_seen >= generation;
}

bool view_is_settled(const struct view *view, const struct pool *pool)
{
    return all_have_reached(view_rerouted_at(view, pool));
}

static bool is_in_use(const struct server *server)
{
    for (const struct view *view = oldest_view; view; view = view->newer)
        if (snapshot_server(view->snapshot, server->id))
            return true;
    return false;
}

static void retire_unused(struct task *task)
{
    (void)task;
    while (oldest_view && oldest_view->users == 0) {
        struct view *retired = oldest_view;
        oldest_view = retired->newer;
        for (size_t i = 0; i < retired->snapshot->server_count; i++)
            if (!is_in_use(retired->snapshot->servers[i]))
                link_close(retired->snapshot->servers[i]);
        free(retired);
    }
    oldest_generation_of[loop_index()] =
        oldest_view ? oldest_view->snapshot->generation : UINT64_MAX;
}

/* Deferred, because the last user often ends inside a link that retiring would free. */
void view_retire_unused(void)
{
    static _Thread_local struct task retirement = {.run = retire_unused};
    loop_defer(&retirement);
}

bool view_is_stray(const struct view *view, const struct server *server,
                   const struct command *command)
{
    return command->space && !layout_pool_in_space(view->layout, command->space) &&
           !snapshot_clients_use(view->snapshot, server);
}

static bool find_lock_if_rerouted(const struct server *server, const struct command *command,
                                  struct lock_key *key)
{
    if (view_is_stray(current_view, server, command))
        return false;
    const struct pool *pool =
        layout_pool_for(current_view->layout, command->space, command->key, command->key_length);
    *key = lock_key_of(pool, command);
    return !pool || view_rerouted_at(current_view, pool) > previous_generation;
}

void view_adopt(const struct snapshot *snapshot)
{
    struct view *view = xmalloc(sizeof *view);
    *view = (struct view){.snapshot = snapshot, .layout = snapshot->layout, .users = 1};
    view->rules = view->layout->config->rules;
    for (size_t i = 0; i < view->layout->pool_count; i++) {
        const struct pool *pool = &view->layout->pools[i];
        view->has_policies |= snapshot->handovers[i].progress || pool->config->replicas > 1 ||
                              pool->config->hot_cache || !view_is_settled(view, pool);
        view->has_miss_lock |= pool->config->miss_lock > 0;
    }
    links_seal(); /* a key's position may differ from here on */

    if (current_view) {
        previous_generation = current_view->snapshot->generation;
        current_view->newer = view;
        current_view->users--;
    } else {
        oldest_view = view;
    }
    current_view = view;
    links_pin_writes(find_lock_if_rerouted);
    view_retire_unused();
}

/* The view that this thread holds keeps every later snapshot from being freed. */
void view_catch_up(void)
{
    const struct snapshot *newest = newest_snapshot;
    if (newest != current_view->snapshot)
        view_adopt(newest);
}

bool views_held(void)
{
    return oldest_view != NULL;
}

void view_abandon(void)
{
    struct view *left = current_view;
    current_view = NULL;
    view_release(left);
}
