/* The job for a command that may change its item. */
#pragma once

#include "job/job.h"

/* Its first step. It needs the exclusive lock. */
job_step write_begin;
