#include "job/pause.h"

#include "base/alloc.h"
#include "base/clock.h"

TAILQ_HEAD(tasks, task);

static _Thread_local struct {
    struct tasks tasks;
    struct event *timer;
} paused;

static void resume_all(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    struct tasks tasks = TAILQ_HEAD_INITIALIZER(tasks);
    TAILQ_CONCAT(&tasks, &paused.tasks, entry);
    for (struct task *task; (task = TAILQ_FIRST(&tasks));) {
        TAILQ_REMOVE(&tasks, task, entry);
        task->run(task);
    }
}

void pause_task(struct task *task)
{
    if (!paused.timer) {
        paused.timer = loop_timer(resume_all, NULL);
        TAILQ_INIT(&paused.tasks);
    }
    if (TAILQ_EMPTY(&paused.tasks))
        loop_timer_start(paused.timer, MILLISECOND);
    TAILQ_INSERT_TAIL(&paused.tasks, task, entry);
}

static void resume_job(struct task *task)
{
    job_continue(CONTAINER_OF(task, struct job, paused));
}

void pause_job(struct job *job)
{
    job->paused.run = resume_job;
    pause_task(&job->paused);
    job_wait(job);
}

void pauses_stop(void)
{
    loop_event_free(&paused.timer);
}
