#include "server/lease.h"

#include <stdatomic.h>

#include "base/alloc.h"

struct lease lease_for_ever = {.until = {UINT64_MAX}, .is_written = true};

static struct {
    struct loop *loop;
    void (*on_wake)(void);
    struct task task;
    _Atomic bool is_posted;
} janitor;

static void on_woken(struct task *task)
{
    (void)task;
    janitor.is_posted = false;
    janitor.on_wake();
}

void leases_set_janitor(struct loop *loop, void (*on_wake)(void))
{
    janitor.loop = loop;
    janitor.on_wake = on_wake;
    janitor.task.run = on_woken;
    janitor.is_posted = false;
}

void leases_wake(void)
{
    if (janitor.loop && !atomic_exchange(&janitor.is_posted, true))
        loop_post(janitor.loop, &janitor.task);
}

uint64_t lease_note_flush(struct lease *lease, uint32_t space, uint64_t due)
{
    struct flush_note *note = xmalloc(sizeof *note);
    *note = (struct flush_note){space, due, lease->flush_notes};
    while (!atomic_compare_exchange_weak(&lease->flush_notes, &note->next, note))
        continue;
    uint64_t count = ++lease->flushes_noted;
    leases_wake();
    return count;
}

struct flush_note *lease_take_flushes(struct lease *lease)
{
    struct flush_note *oldest = NULL;
    for (struct flush_note *note = atomic_exchange(&lease->flush_notes, NULL), *next; note;
         note = next) {
        next = note->next;
        note->next = oldest;
        oldest = note;
    }
    return oldest;
}
