/* Holds work back for about a millisecond, while it polls for something that has no callback. */
#pragma once

#include "job/job.h"

/* Runs the task after the pause. */
void pause_task(struct task *task);

/* The job's next step runs after the pause. */
void pause_job(struct job *job);

/* Frees the calling thread's timer, once nothing is left. */
void pauses_stop(void);
