#include "control/cpus.h"

#include <math.h>
#include <sched.h>

#include "control/cgroup.h"

enum { AUTO_THREADS_MAX = 4 };

/* A quota is in CPUs. cpu.max reads `QUOTA PERIOD`, or `max PERIOD`. */
static double quota_v2(const char *folder)
{
    double quota = cgroup_number(folder, "cpu.max", "", 0);
    return quota > 0 ? quota / cgroup_number(folder, "cpu.max", "", 1) : HUGE_VAL;
}

static double quota_v1(const char *folder)
{
    double quota = cgroup_number(folder, "cpu.cfs_quota_us", "", 0);
    return quota > 0 ? quota / cgroup_number(folder, "cpu.cfs_period_us", "", 0) : HUGE_VAL;
}

static unsigned allowed_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed)
                                                               : CPU_SETSIZE;
}

unsigned cpus_count(void)
{
    return (unsigned)fmin(allowed_count(), ceil(cgroup_tightest("cpu", quota_v1, quota_v2)));
}

unsigned cpus_choose_workers(unsigned threads)
{
    return threads ? threads : (unsigned)fmin(cpus_count(), AUTO_THREADS_MAX);
}

bool cpus_suffice_for(unsigned threads)
{
    return threads <= allowed_count() && isinf(cgroup_tightest("cpu", quota_v1, quota_v2));
}
