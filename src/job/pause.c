#include "job/pause.h"

#include "base/clock.h"

STAILQ_HEAD(job_queue, job);

static _Thread_local struct {
    struct job_queue jobs;
    struct event *timer;
} paused;

static void resume_all(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    struct job_queue jobs = STAILQ_HEAD_INITIALIZER(jobs);
    STAILQ_CONCAT(&jobs, &paused.jobs);
    for (struct job *job; (job = STAILQ_FIRST(&jobs));) {
        STAILQ_REMOVE_HEAD(&jobs, waiting);
        job_continue(job);
    }
}

void pause_job(struct job *job)
{
    if (!paused.timer) {
        paused.timer = loop_timer(resume_all, NULL);
        STAILQ_INIT(&paused.jobs);
    }
    if (STAILQ_EMPTY(&paused.jobs))
        loop_timer_start(paused.timer, MILLISECOND);
    STAILQ_INSERT_TAIL(&paused.jobs, job, waiting);
    job_wait(job);
}

void pauses_stop(void)
{
    loop_event_free(&paused.timer);
}
