/*
 * A job that reads. It asks one home, and goes on to the next if that fails. After a miss it looks
 * at the other places, and if one has the item, gathers it and asks again.
 */
#pragma once

#include "job/job.h"

job_step read_begin;
