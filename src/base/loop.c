#include "base/loop.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"

TAILQ_HEAD(task_queue, task);

struct loop {
    unsigned index;
    struct event_base *base;
    struct task_queue deferred;
    bool runs_deferred;
    char *scratch;

    int wakeup;
    struct event *wakeup_event;
    pthread_mutex_t mutex;
    struct task_queue posted;
};

struct message {
    struct task task;
    void (*run)(void *data);
    max_align_t data[];
};

static struct loop **loops;
static unsigned worker_count;
static _Thread_local struct loop *current;

static void run_posted(int wakeup, short what, void *context)
{
    (void)what;
    struct loop *loop = context;
    eventfd_t count;
    eventfd_read(wakeup, &count);
    clock_refresh();

    struct task_queue tasks = TAILQ_HEAD_INITIALIZER(tasks);
    pthread_mutex_lock(&loop->mutex);
    TAILQ_CONCAT(&tasks, &loop->posted, entry);
    pthread_mutex_unlock(&loop->mutex);
    for (struct task *task = TAILQ_FIRST(&tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, entry);
        task->run(task);
    }
}

struct loop *loop_new(unsigned index)
{
    struct loop *loop = xcalloc(1, sizeof *loop);
    loop->index = index;
    loop->base = event_base_new();
    loop->wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (!loop->base || loop->wakeup < 0) {
        perror("mcring: cannot start a worker");
        exit(EXIT_FAILURE); /* an upgrade has a handler, which goes back */
    }
    event_base_priority_init(loop->base, 2);
    loop->scratch = xmalloc(LOOP_SCRATCH_SIZE);
    TAILQ_INIT(&loop->deferred);
    TAILQ_INIT(&loop->posted);
    pthread_mutex_init(&loop->mutex, NULL);
    loop->wakeup_event =
        allocated(event_new(loop->base, loop->wakeup, EV_READ | EV_PERSIST, run_posted, loop));
    /* Ahead of the sockets, so that a request sent after a reload is routed by it. */
    event_priority_set(loop->wakeup_event, 0);
    event_add(loop->wakeup_event, NULL);
    return loop;
}

void loop_free(struct loop *loop)
{
    event_free(loop->wakeup_event);
    event_base_free(loop->base);
    close(loop->wakeup);
    pthread_mutex_destroy(&loop->mutex);
    free(loop->scratch);
    free(loop);
}

void loop_post(struct loop *loop, struct task *task)
{
    pthread_mutex_lock(&loop->mutex);
    bool first = TAILQ_EMPTY(&loop->posted);
    TAILQ_INSERT_TAIL(&loop->posted, task, entry);
    pthread_mutex_unlock(&loop->mutex);
    if (first)
        eventfd_write(loop->wakeup, 1);
}

void loops_open(unsigned workers)
{
    worker_count = workers;
    loops = xcalloc(workers + 1, sizeof(struct loop *));
    for (unsigned i = 0; i <= workers; i++)
        loops[i] = loop_new(i);
}

void loops_close(void)
{
    for (unsigned i = 0; i <= worker_count; i++)
        loop_free(loops[i]);
    free(loops);
}

unsigned loops_worker_count(void)
{
    return worker_count;
}

struct loop *loop_at(unsigned thread)
{
    return loops[thread];
}

static void on_message(struct task *task)
{
    struct message *message = CONTAINER_OF(task, struct message, task);
    message->run(message->data);
    free(message);
}

void loop_send(unsigned thread, void (*run)(void *data), const void *data, size_t size)
{
    struct message *message = xmalloc(sizeof *message + size);
    *message = (struct message){.task.run = on_message, .run = run};
    memcpy(message->data, data, size);
    loop_post(loops[thread], &message->task);
}

static void on_call(void *run)
{
    (*(void (**)(void))run)();
}

void loop_call(unsigned thread, void (*run)(void))
{
    loop_send(thread, on_call, &run, sizeof run);
}

void loop_enter(struct loop *loop)
{
    current = loop;
    clock_refresh();
}

struct loop *loop_current(void)
{
    return current;
}

unsigned loop_index(void)
{
    return current->index;
}

struct event_base *loop_base(void)
{
    return current->base;
}

static void run_deferred(void)
{
    current->runs_deferred = true;
    for (struct task *task; (task = TAILQ_FIRST(&current->deferred));) {
        loop_cancel(task);
        task->run(task);
    }
    current->runs_deferred = false;
}

void loop_run_pass(void)
{
    event_base_loop(current->base,
                    TAILQ_EMPTY(&current->deferred) ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
    run_deferred();
}

bool loop_try_pass(void)
{
    event_base_loop(current->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    bool worked = event_base_get_max_events(current->base, EVENT_BASE_COUNT_ACTIVE, true) > 0 ||
                  !TAILQ_EMPTY(&current->deferred);
    run_deferred();
    return worked;
}

void loop_defer(struct task *task)
{
    if (!task->deferred) {
        task->deferred = true;
        TAILQ_INSERT_TAIL(&current->deferred, task, entry);
    }
}

void loop_defer_first(struct task *task)
{
    if (task->deferred || current->runs_deferred) {
        loop_defer(task);
    } else {
        task->deferred = true;
        TAILQ_INSERT_HEAD(&current->deferred, task, entry);
    }
}

void loop_cancel(struct task *task)
{
    if (task->deferred) {
        task->deferred = false;
        TAILQ_REMOVE(&current->deferred, task, entry);
    }
}

char *loop_scratch(void)
{
    return current->scratch;
}

struct event *loop_event(int socket, short what, event_callback_fn callback, void *context)
{
    return allocated(event_new(current->base, socket, what, callback, context));
}

struct event *loop_timer(event_callback_fn callback, void *context)
{
    return loop_event(-1, 0, callback, context);
}

void loop_timer_start(struct event *timer, uint64_t delay)
{
    struct timeval interval = clock_timeval(delay);
    event_add(timer, &interval);
}

void loop_event_free(struct event **event)
{
    if (*event)
        event_free(*event);
    *event = NULL;
}
