#include "route/mirror_guard.h"

#include "base/freelist.h"
#include "job/runner.h"
#include "job/write.h"

static _Thread_local LIST_HEAD(, mirror_guard) guards;

void mirror_guard_begin(struct job *job)
{
    struct request *request = job_context(job);
    struct mirror_guard *guard = request->guard = freelist_take(sizeof *guard);
    *guard = (struct mirror_guard){.view = job->view, .pool = job->pool, .request = request};
    LIST_INSERT_HEAD(&guards, guard, entry);
    write_begin(job);
}

void mirror_guard_end(struct mirror_guard *guard)
{
    if (!guard)
        return;
    if (guard->pinned)
        keylock_unpin(guard->pin);
    LIST_REMOVE(guard, entry);
    freelist_give(guard, sizeof *guard);
}

void mirror_guards_review(void)
{
    struct mirror_guard *guard;
    LIST_FOREACH (guard, &guards, entry) {
        const struct command *command = &guard->request->command;
        const struct pool *pool =
            current_view ? layout_pool_for(current_view->layout, guard->request->sequence->space,
                                           command->key, command->key_length)
                         : NULL;
        if (pool && !guard->pinned && pool->lock_space != guard->pool->lock_space) {
            guard->pin = keylock_pin(lock_key_of(pool, command));
            guard->pinned = true;
        }
    }
}
