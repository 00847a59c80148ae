#include "upgrade/capacity.h"

#include <math.h>
#include <stdint.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "client/acceptor.h"
#include "control/cgroup.h"

#define KIB 1024.0
#define MIB (KIB * KIB)

/* For the small parts of the state, and for the new program's first run as a child. */
enum { MEMORY_MARGIN = 8 << 20 };

struct room {
    double bytes;
    const char *limit;
};

/* The kernel takes back cached files before it kills. */
static double cached_in(const char *folder, const char *active, const char *inactive)
{
    return fmax(0, cgroup_number(folder, "memory.stat", active, 0) +
                       cgroup_number(folder, "memory.stat", inactive, 0));
}

static double room_v1(const char *folder)
{
    return cgroup_number(folder, "memory.limit_in_bytes", "", 0) -
           cgroup_number(folder, "memory.usage_in_bytes", "", 0) +
           cached_in(folder, "total_active_file ", "total_inactive_file ");
}

static double room_v2(const char *folder)
{
    return cgroup_number(folder, "memory.max", "", 0) -
           cgroup_number(folder, "memory.current", "", 0) +
           cached_in(folder, "active_file ", "inactive_file ");
}

static double room_under(struct rlimit limit, const char *usage)
{
    if (limit.rlim_cur == RLIM_INFINITY)
        return HUGE_VAL;
    return (double)limit.rlim_cur - KIB * cgroup_number("/proc/self", "status", usage, 0);
}

/* What cannot be read is a NAN, and so never the least. */
static struct room least_room(void)
{
    struct rlimit space, data;
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    const struct room rooms[] = {
        {room_under(space, "VmSize:"), "the limit on address space (ulimit -v)"},
        {room_under(data, "VmData:"), "the limit on data (ulimit -d)"},
        {cgroup_tightest("memory", room_v1, room_v2), "the cgroup's memory limit"},
        {KIB * cgroup_number("/proc", "meminfo", "MemAvailable:", 0), "the machine"},
    };
    struct room least = {.bytes = (double)(SIZE_MAX / 2), .limit = "the address space"};
    for (size_t i = 0; i < ARRAY_LENGTH(rooms); i++)
        if (rooms[i].bytes < least.bytes)
            least = (struct room){fmax(rooms[i].bytes, 0), rooms[i].limit};
    return least;
}

size_t capacity_free_memory(void)
{
    return (size_t)fmax(least_room().bytes - MEMORY_MARGIN, 0);
}

char *capacity_check_memory(size_t bytes)
{
    struct room room = least_room();
    double needed = (double)bytes + MEMORY_MARGIN;
    if (needed <= room.bytes)
        return NULL;
    return xasprintf("it needs %.0f MiB of free memory, and %s leaves %.0f MiB", ceil(needed / MIB),
                     room.limit, floor(room.bytes / MIB));
}

char *capacity_check_descriptors(struct load running, struct load next)
{
    struct rlimit limit;
    size_t own = acceptor_reserve(next.workers, next.servers);
    if (own <= acceptor_reserve(running.workers, running.servers) ||
        getrlimit(RLIMIT_NOFILE, &limit) != 0 || next.clients + own <= limit.rlim_max)
        return NULL;
    return xasprintf("it needs %zu descriptors, and the limit (ulimit -n) is %ju: %zu for clients, "
                     "and %zu for its servers with `threads = %u`",
                     next.clients + own, (uintmax_t)limit.rlim_max, next.clients, own,
                     next.workers);
}
