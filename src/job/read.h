/* The job for a command that changes nothing. */
#pragma once

#include "job/job.h"

/* Its first step. A shared lock will do. */
job_step read_begin;

/* The first step instead, for a read that has missed or failed on the direct path. */
job_step read_resume;
