/* How much processor time the process may use. */
#pragma once

#include <stdbool.h>

/* The CPUs that affinity and cgroup quotas leave to it: at least 1. */
unsigned cpus_count(void);

/* How many workers this value of `threads` stands for. */
unsigned cpus_choose_workers(unsigned threads);

/* Whether that many threads can each keep a CPU busy, with no quota to be spent by it. */
bool cpus_suffice_for(unsigned threads);
