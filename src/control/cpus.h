/* How much processor time the process may use. */
#pragma once

#include <stdbool.h>

/* The CPUs that affinity and cgroup quotas leave to it: at least 1. */
unsigned cpus_count(void);

/* How many workers this value of `threads` stands for. */
unsigned cpus_choose_workers(unsigned threads);

/* Whether that many threads can each have a CPU to themselves, and no cgroup sets a quota. */
bool cpus_suffice_for(unsigned threads);
