/* Holds a job back for about a millisecond, while it polls for something that has no callback. */
#pragma once

#include "job/job.h"

/* The job's next step runs after the pause. */
void pause_job(struct job *job);

/* Frees the calling thread's timer, once no job is left. */
void pauses_stop(void);
