#include "daemon/process.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#include "base/log.h"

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
    char line[32];
    FILE *file = fopen(path, "re");
    bool is_ours = file && fgets(line, sizeof line, file) && strtol(line, NULL, 10) == getpid();
    if (file)
        fclose(file);
    if (is_ours)
        unlink(path);
}
