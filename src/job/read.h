/* The job for a command that changes nothing. */
#pragma once

#include "job/job.h"

/* A read's first step. It needs only a shared lock on the key. */
job_step read_begin;

/* The first step instead, for a read that has missed or failed on the direct path. */
job_step read_resume;
