#include "disk.h"

#include <err.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fake.h"
#include "globals.h"

FAKE(fsync);
FAKE(fdatasync);

/* More than the proxies ever have open at once. */
enum { FILES_MAX = 32 };

static WORLD char folder[64];

void disk_mount(void)
{
    snprintf(folder, sizeof folder, "%s/mcring-simulation.XXXXXX", P_tmpdir);
    if (!mkdtemp(folder) || chdir(folder) != 0)
        err(EXIT_FAILURE, "cannot use %s", folder);
}

void disk_close_files(unsigned process)
{
    char own[sizeof folder + 16];
    snprintf(own, sizeof own, "%s/" STATE_DIR, strrchr(folder[0] ? folder : "/", '/'), process);
    for (int file = 0; folder[0] && file < FILES_MAX; file++) {
        char link[32];
        char path[PATH_MAX] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", file);
        if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, own))
            close(file);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void disk_unmount(void)
{
    for (unsigned process = 0; process < PROXIES_MAX; process++)
        disk_close_files(process);
    if (folder[0] &&
        (chdir(P_tmpdir) != 0 || nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS) != 0))
        err(EXIT_FAILURE, "cannot remove %s", folder);
}

/* Only the process dies, never the machine. */
int __wrap_fsync(int file)
{
    (void)file;
    return 0;
}

int __wrap_fdatasync(int file)
{
    return __wrap_fsync(file);
}
