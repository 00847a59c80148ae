#include "server/lease.h"

#include <stdatomic.h>

struct lease lease_for_ever = {.until = {UINT64_MAX}, .is_written = true};

static struct {
    struct loop *loop;
    void (*tend)(void);
    struct task task;
    _Atomic bool is_posted;
} keeper;

static void on_woken(struct task *task)
{
    (void)task;
    keeper.is_posted = false;
    keeper.tend();
}

void leases_set_keeper(struct loop *loop, void (*tend)(void))
{
    keeper.loop = loop;
    keeper.tend = tend;
    keeper.task.run = on_woken;
    keeper.is_posted = false;
}

void leases_wake(void)
{
    if (keeper.loop && !atomic_exchange(&keeper.is_posted, true))
        loop_post(keeper.loop, &keeper.task);
}

uint64_t lease_note_flush(struct lease *lease, uint64_t due)
{
    lease->flush_due = due;
    uint64_t count = ++lease->flushes_noted;
    leases_wake();
    return count;
}
