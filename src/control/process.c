#include "control/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"

/* Copies what follows `prefix` on the first line that starts with it. */
static bool read_line(const char *path, const char *prefix, char rest[PATH_MAX])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[PATH_MAX];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        snprintf(rest, PATH_MAX, "%s", line + strlen(prefix));
    }
    return found;
}

void process_raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur == limit.rlim_max)
        return;
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
        log_warning("cannot raise the descriptor limit: %s", strerror(errno));
}

/*
 * malloc_trim() leaves the top of a thread's arena alone. Only free() shrinks that, never for a
 * block in a fast bin, and by default only past a threshold that grows to 64 MiB.
 */
void process_tune_allocator(void)
{
    mallopt(M_MXFAST, 0);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* its ceiling: it no longer grows by itself */
}

/* cpu.max reads `QUOTA PERIOD`, or `max PERIOD`. */
static double group_cpu_quota(const char *group)
{
    char *path = xasprintf("/sys/fs/cgroup%s/cpu.max", group);
    char line[PATH_MAX];
    char *period = line;
    double quota = read_line(path, "", line) ? strtod(line, &period) : 0;
    free(path);
    return quota > 0 ? quota / strtod(period, NULL) : HUGE_VAL;
}

unsigned process_cpu_count(void)
{
    cpu_set_t allowed;
    double count =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    char group[PATH_MAX];
    if (read_line("/proc/self/cgroup", "0::", group)) {
        for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
            *end = '\0';
            count = fmin(count, ceil(group_cpu_quota(group)));
        }
    }
    return (unsigned)count;
}

uint64_t process_boot(void)
{
    sd_id128_t id;
    return sd_id128_get_boot(&id) == 0 ? id.qwords[0] ^ id.qwords[1] : 0;
}

bool process_write_pid_file(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
    bool written = fd >= 0 && dprintf(fd, "%d\n", getpid()) > 0;
    if (!written)
        log_error("cannot write the pid file %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return written;
}

void process_remove_pid_file(const char *path)
{
    char line[PATH_MAX];
    if (read_line(path, "", line) && strtol(line, NULL, 10) == getpid())
        unlink(path);
}
