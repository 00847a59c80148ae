/*
 * The proxy's threads, as coroutines that the scheduler runs one at a time. The main thread of a
 * proxy that runs alone is the scheduler itself. A thread gives way when it waits, and now and then
 * at a lock or a system call.
 *
 * Each has its own _Thread_local variables, but all at the same address: a pointer to one must not
 * pass to another thread.
 */
#pragma once

#include <stdint.h>

struct thread;

/* Once, before globals_save(). */
void threads_prepare(void);

/* NULL in the scheduler. */
struct thread *thread_current(void);

/* Its tens are the process. */
unsigned thread_number(const struct thread *thread);

/* Gives way until `instant`, which may be past or NEVER, or until thread_wake(). */
void thread_wait(uint64_t instant);
void thread_wake(struct thread *thread);

/*
 * A group spends most of a run with nothing to do but tick, and each tick costs a change of
 * process. So its timers fire late, and together, once nothing has called this for a while.
 */
void threads_stir(uint64_t duration);

/* A point at which the kernel might run another thread. */
void thread_maybe_preempt(void);

/* Ends all threads of the current process, wherever they are. */
void threads_kill(void);
