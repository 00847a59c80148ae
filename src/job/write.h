/* The job for a command that may change its item. */
#pragma once

#include "job/job.h"

/* A write's first step. It needs the exclusive lock on the key. */
job_step write_begin;
