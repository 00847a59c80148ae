/* It would take a longjmp() to another stack for a fault. */
#undef _FORTIFY_SOURCE

#include "threads.h"

#include <errno.h>
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include "arena.h"
#include "fake.h"
#include "globals.h"
#include "program.h"
#include "random.h"
#include "scheduler.h"
#include "verdict.h"

FAKE(pthread_create);
FAKE(pthread_join);
FAKE(pthread_mutex_lock);
FAKE(pthread_mutex_trylock);
FAKE(pthread_mutex_unlock);
FAKE(pthread_setname_np);
FAKE(prctl);

enum { THREADS_EACH = 10, THREAD_LIMIT = PROXIES_MAX * THREADS_EACH };
enum { STACK_SIZE = 512 << 10, PREEMPTIONS_MAX = 4 };
#define LONGEST_LAG (2 * MILLISECOND)

struct thread {
    ucontext_t start;
    jmp_buf position; /* once it has run: swapcontext() would double the time of a run */
    bool has_run;
    const void *stack;
    size_t stack_size;
    char *locals; /* its _Thread_local variables, while another runs */
    void *(*run)(void *argument);
    void *argument;
    struct alarm turn;
    uint64_t frozen_until;
    unsigned locks_held;
    unsigned preemptions; /* since it last waited */
    bool waiting;
    bool ended;
};

static char *stacks;

/* Of each process. */
static struct locals {
    char *live;
    char *initial;
    size_t size;
} locals[PROXIES_MAX];

static WORLD struct {
    struct thread main;
    struct thread all[THREAD_LIMIT];
    unsigned counts[PROXIES_MAX];
    struct thread *current;
    struct thread *loaded[PROXIES_MAX]; /* whose _Thread_local variables are in place */
    unsigned calm;                      /* one turn in this many comes late */
} threads;

void threads_prepare(void)
{
    stacks = pages_map(NULL, THREAD_LIMIT * STACK_SIZE);
    for (unsigned i = 0; i < PROXIES_MAX; i++) {
        struct range range = program_of(i)->thread_locals();
        size_t size = (size_t)(range.end - range.start);
        locals[i] =
            (struct locals){range.start, memcpy(pages_map(NULL, size), range.start, size), size};
    }
}

/* AddressSanitizer has to be told of each change of stack. */
static void announce_departure(void **state, const struct thread *to)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(state, to->stack, to->stack_size);
#endif
    (void)state, (void)to;
}

static void announce_arrival(void *state, struct thread *from)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(state, &from->stack, &from->stack_size);
#endif
    (void)state, (void)from;
}

static _Noreturn void jump_to(struct thread *thread)
{
    if (thread->has_run)
        _longjmp(thread->position, 1);
    setcontext(&thread->start);
    abort();
}

static void switch_over(struct thread *from, struct thread *to)
{
    int error = errno;
    void *state = NULL;
    announce_departure(from->ended ? NULL : &state, to);
    from->has_run = true;
    if (_setjmp(from->position) == 0)
        jump_to(to);
    announce_arrival(state, to);
    errno = error;
}

static void load_locals(struct thread *thread)
{
    const struct locals *own = &locals[process_current()];
    struct thread **loaded = &threads.loaded[process_current()];
    if (*loaded == thread)
        return;
    if (*loaded)
        memcpy((*loaded)->locals, own->live, own->size);
    memcpy(own->live, thread->locals, own->size);
    *loaded = thread;
}

static void take_turn(void *context)
{
    struct thread *thread = context;
    if (now() < thread->frozen_until) {
        alarm_set(&thread->turn, thread->frozen_until - now() + random_scale(1, LONGEST_LAG));
        return;
    }
    threads.current = thread;
    thread->waiting = false;
    process_enter(thread_number(thread) / THREADS_EACH);
    load_locals(thread);
    switch_over(&threads.main, thread);
    threads.current = NULL;
    daemon_review(process_current());
}

static void begin(void)
{
    struct thread *thread = threads.current;
    announce_arrival(NULL, &threads.main);
    thread->run(thread->argument);
    thread->ended = true;
    switch_over(thread, &threads.main);
}

/* How long a thread that could run has to wait for a processor. */
static uint64_t lag(void)
{
    return one_in(threads.calm) ? random_scale(50, LONGEST_LAG) : random_between(1, 20);
}

struct thread *thread_current(void)
{
    return threads.current;
}

unsigned thread_number(const struct thread *thread)
{
    return (unsigned)(thread - threads.all);
}

unsigned thread_bit(unsigned number)
{
    return 1U << number % THREADS_EACH;
}

void thread_wait(uint64_t instant)
{
    struct thread *thread = threads.current;
    thread->preemptions = 0;
    thread->waiting = instant > now();
    if (instant < NEVER)
        alarm_set(&thread->turn, (thread->waiting ? instant - now() : 0) + lag());
    switch_over(thread, &threads.main);
}

void thread_wake(struct thread *thread)
{
    if (thread->waiting)
        alarm_set(&thread->turn, lag());
    thread->waiting = false;
}

void threads_freeze(unsigned process, unsigned mask, uint64_t duration)
{
    struct thread *first = &threads.all[(size_t)process * THREADS_EACH];
    for (unsigned i = 0; i < threads.counts[process]; i++)
        if (mask >> i & 1)
            first[i].frozen_until = MAX(first[i].frozen_until, now() + duration);
}

/* Never under a lock, so that no thread finds one taken; nor so often that timers run late. */
void thread_maybe_preempt(void)
{
    struct thread *thread = threads.current;
    if (!thread || thread->locks_held > 0 || thread->preemptions == PREEMPTIONS_MAX ||
        !one_in(threads.calm))
        return;
    thread->preemptions++;
    alarm_set(&thread->turn, lag());
    switch_over(thread, &threads.main);
}

void threads_kill(void)
{
    unsigned process = process_current();
    for (unsigned i = 0; i < threads.counts[process]; i++)
        alarm_clear(&threads.all[process * THREADS_EACH + i].turn);
    threads.counts[process] = 0;
    threads.loaded[process] = NULL;
}

int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    (void)attributes;
    unsigned process = process_current();
    if (threads.counts[process] == THREADS_EACH)
        return EAGAIN;
    if (threads.counts[process] == 0)
        threads.calm = (unsigned)ONE_OF(4, 16, 100);
    *id = process * THREADS_EACH + threads.counts[process]++;
    struct thread *thread = &threads.all[*id];
    char *stack = stacks + *id * STACK_SIZE;
    *thread = (struct thread){
        .stack = stack,
        .stack_size = STACK_SIZE,
        .locals =
            memcpy(arena_take(locals[process].size), locals[process].initial, locals[process].size),
        .run = run,
        .argument = argument,
        .turn = {.ring = take_turn, .context = thread},
    };
    ASAN_UNPOISON_MEMORY_REGION(stack, STACK_SIZE);
    getcontext(&thread->start);
    thread->start.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    makecontext(&thread->start, begin, 0);
    alarm_set(&thread->turn, lag());
    return 0;
}

int __wrap_pthread_join(pthread_t id, void **result)
{
    (void)result;
    while (!threads.all[id].ended)
        thread_wait(now() + MILLISECOND);
    return 0;
}

int __wrap_pthread_mutex_trylock(pthread_mutex_t *mutex)
{
    thread_maybe_preempt();
    int error = __real_pthread_mutex_trylock(mutex);
    if (threads.current && !error)
        threads.current->locks_held++;
    return error;
}

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    if (__wrap_pthread_mutex_trylock(mutex) != 0)
        verdict_fail(NULL, "deadlock: a mutex is locked twice, or was held through a wait");
    return 0;
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    int error = __real_pthread_mutex_unlock(mutex);
    if (threads.current)
        threads.current->locks_held--;
    thread_maybe_preempt();
    return error;
}

int __wrap_pthread_setname_np(pthread_t id, const char *name)
{
    (void)id, (void)name;
    return 0;
}

int __wrap_prctl(int option, ...)
{
    (void)option;
    return 0;
}
