#include "state/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"

static void report_holder(const char *path, int lock)
{
    char holder[HOST_NAME_MAX + 32] = "";
    bool named = pread(lock, holder, sizeof holder - 1, 0) > 0;
    holder[strcspn(holder, "\n")] = '\0';
    log_error("state_dir %s is in use by another proxy (%s): give each proxy a folder of its own",
              path, named ? holder : "which has not left its name");
}

/* The name only serves that message, so a full disk may go without. */
static void sign(int lock)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    if (ftruncate(lock, 0) == 0)
        dprintf(lock, "process %d on %s\n", getpid(), host);
}

static int take_lock(const char *path)
{
    char *name = xasprintf("%s/lock", path);
    int lock = access(path, W_OK | X_OK) == 0
                   ? open(name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)
                   : -1;
    int error = lock < 0 || flock(lock, LOCK_EX | LOCK_NB) != 0 ? errno : 0;
    free(name);
    if (error == 0) {
        sign(lock);
        return lock;
    }
    if (error == EWOULDBLOCK)
        report_holder(path, lock);
    else
        log_error("cannot write in state_dir %s: %s; it must be a folder that user %u may write",
                  path, strerror(error), geteuid());
    if (lock >= 0)
        close(lock);
    return -1;
}

bool folder_open(struct folder *folder, const char *path)
{
    if (mkdir(path, 0700) != 0 && errno != EEXIST) {
        log_error("cannot create state_dir %s: %s; create it for user %u, or name another folder",
                  path, strerror(errno), geteuid());
        return false;
    }
    int lock = take_lock(path);
    if (lock < 0)
        return false;
    *folder = (struct folder){.path = xstrdup(path),
                              .journal = xasprintf("%s/journal", path),
                              .draft = xasprintf("%s/journal.new", path),
                              .damaged = xasprintf("%s/journal.damaged", path),
                              .lock = lock};
    return true;
}

void folder_close(struct folder *folder)
{
    close(folder->lock);
    free(folder->path);
    free(folder->journal);
    free(folder->draft);
    free(folder->damaged);
    *folder = (struct folder){0};
}

bool folder_sync(const struct folder *folder)
{
    int descriptor = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* EINVAL comes from a file system that has no way to sync a folder. */
    bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
    if (descriptor >= 0)
        close(descriptor);
    return synced;
}
