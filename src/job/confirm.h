/*
 * A write's last step. It is a success only once each holder of the key has taken it, has lost its
 * item, or may be skipped; and only within the lease that it began in. Until then it waits.
 */
#pragma once

#include "job/job.h"

/* That step. It does nothing unless job->write.decider is set. */
job_step confirm_write;
