/*
 * The proxy's threads, as coroutines that the scheduler runs one at a time. A thread gives way when
 * it waits, and now and then at a lock or a system call.
 *
 * Each has its own _Thread_local variables, but at the same address as the others of its process: a
 * pointer to one must not pass to another thread.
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

/* Its bit for threads_freeze(), from its number. */
unsigned thread_bit(unsigned number);

/* Gives way until `instant`, which may be past or NEVER, or until thread_wake(). */
void thread_wait(uint64_t instant);
void thread_wake(struct thread *thread);

/* `mask` has a bit for each of the process's threads, in the order of their start. */
void threads_freeze(unsigned process, unsigned mask, uint64_t duration);

/* A point at which the kernel might run another thread. */
void thread_maybe_preempt(void);

/* Ends all threads of the current process, wherever they are. */
void threads_kill(void);
