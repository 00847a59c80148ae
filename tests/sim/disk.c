#include "disk.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fake.h"
#include "globals.h"

FAKE(fsync);
FAKE(fdatasync);

/* More than the proxy ever has open at once. */
enum { FILES_MAX = 32 };

static WORLD struct {
    char folder[64];
    unsigned open_before; /* a bit for each descriptor from `first_free` on */
    int first_free;
} disk;

void disk_mount(void)
{
    snprintf(disk.folder, sizeof disk.folder, "%s/mcring-simulation.XXXXXX", P_tmpdir);
    if (!mkdtemp(disk.folder) || chdir(disk.folder) != 0)
        err(EXIT_FAILURE, "cannot use %s", disk.folder);
    while (fcntl(disk.first_free, F_GETFD) >= 0)
        disk.first_free++;
    for (int i = 0; i < FILES_MAX; i++)
        disk.open_before |= (unsigned)(fcntl(disk.first_free + i, F_GETFD) >= 0) << i;
}

void disk_close_all(void)
{
    for (int i = 0; disk.folder[0] && i < FILES_MAX; i++)
        if (!(disk.open_before >> i & 1))
            close(disk.first_free + i);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void disk_unmount(void)
{
    disk_close_all();
    if (disk.folder[0] &&
        (chdir(P_tmpdir) != 0 || nftw(disk.folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS) != 0))
        err(EXIT_FAILURE, "cannot remove %s", disk.folder);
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
