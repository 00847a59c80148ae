#include "control/cpus.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* The file's first line, or "". */
static char *read_setting(const char *root, const char *group, const char *name, char line[64])
{
    char *path = xasprintf("/sys/fs/cgroup%s%s/%s", root, group, name);
    FILE *file = fopen(path, "re");
    free(path);
    if (!file || !fgets(line, 64, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

/* cpu.max reads `QUOTA PERIOD`, or `max PERIOD`. */
static double quota_v2(const char *group)
{
    char line[64];
    char *period;
    double quota = strtod(read_setting("", group, "cpu.max", line), &period);
    return quota > 0 ? quota / strtod(period, NULL) : HUGE_VAL;
}

static double quota_v1(const char *group)
{
    char line[64];
    double quota = strtod(read_setting("/cpu", group, "cpu.cfs_quota_us", line), NULL);
    return quota > 0 ? quota / strtod(read_setting("/cpu", group, "cpu.cfs_period_us", line), NULL)
                     : HUGE_VAL;
}

/* Of the group and all above it. */
static double tightest_quota(char *group, double (*quota_of)(const char *))
{
    double quota = HUGE_VAL;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        quota = fmin(quota, quota_of(group));
    }
    return quota;
}

static bool names_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

/* In CPUs. The lines read `ID:CONTROLLERS:GROUP`, and version 2 names no controller. */
static double process_quota(void)
{
    double quota = HUGE_VAL;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return quota;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *group = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (group && !controllers[0])
            quota = fmin(quota, tightest_quota(group, quota_v2));
        else if (group && names_cpu(controllers))
            quota = fmin(quota, tightest_quota(group, quota_v1));
    }
    fclose(file);
    return quota;
}

static unsigned allowed_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed)
                                                               : CPU_SETSIZE;
}

unsigned cpus_count(void)
{
    return (unsigned)fmin(allowed_count(), ceil(process_quota()));
}

bool cpus_suffice_for(unsigned threads)
{
    return threads <= allowed_count() && isinf(process_quota());
}
