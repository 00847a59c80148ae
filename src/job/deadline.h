/* One timer for all the deadlines of a thread's jobs, nearly all of which are met. */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

struct deadline {
    uint64_t due;
    /* Runs once `due` has passed. It either moves `due` on, or calls deadline_cancel(). */
    void (*passed)(struct deadline *deadline);
    LIST_ENTRY(deadline) entry;
};

/* Starts watching a deadline whose `due` and `passed` are set. It must stay in place. */
void deadline_watch(struct deadline *deadline);
void deadline_cancel(struct deadline *deadline);

/* Frees the calling thread's timer, once no deadline is left. */
void deadlines_stop(void);
