/*
 * A worker thread's event loop. After the socket events of each pass it runs the tasks that they
 * deferred, which is how one write comes to serve many requests.
 */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

enum { LOOP_SCRATCH_SIZE = 128 << 10 };

struct task {
    void (*run)(struct task *task);
    TAILQ_ENTRY(task) entry;
    bool deferred;
};

struct loop;

/* Made and freed by the main thread, while the loop's own thread is not running. */
struct loop *loop_new(unsigned index);
void loop_free(struct loop *loop);

/* Any thread. Runs `task` once on the thread of `loop`; it must not be waiting already. */
void loop_post(struct loop *loop, struct task *task);

/* Main thread. Makes or frees the loops of the workers, and after them the janitor's. */
void loops_open(unsigned workers);
void loops_close(void);

/* Any thread. `thread` is the index of one of those loops. */
unsigned loops_worker_count(void);
struct loop *loop_at(unsigned thread);

/* Has that thread call `run`, after all that this thread has posted to it before. */
void loop_call(unsigned thread, void (*run)(void));

/* The same, with a copy of `data` that lasts for the call. */
void loop_send(unsigned thread, void (*run)(void *data), const void *data, size_t size);

/* Makes `loop` the calling thread's. The functions below act on that one. */
void loop_enter(struct loop *loop);
struct loop *loop_current(void);
unsigned loop_index(void);
struct event_base *loop_base(void);

/* Waits for events, handles them, and runs the deferred tasks. */
void loop_run_pass(void);

/* The same without waiting. Returns whether there was anything to do. */
bool loop_try_pass(void);

/* Runs `task` at the end of this pass, once however often it is asked for. */
void loop_defer(struct task *task);

/* The same, but ahead of the others, unless those have begun to run. */
void loop_defer_first(struct task *task);
void loop_cancel(struct task *task);

/* A buffer of LOOP_SCRATCH_SIZE bytes that any callback may read a socket into. */
char *loop_scratch(void);

struct event *loop_event(int socket, short what, event_callback_fn callback, void *context);
struct event *loop_timer(event_callback_fn callback, void *context);
void loop_timer_start(struct event *timer, uint64_t delay);

/* Frees `*event` unless it is NULL, and sets it to NULL. */
void loop_event_free(struct event **event);
