#include "control/watch.h"

#include <errno.h>
#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "config/file.h"
#include "config/load.h"

#define POLL_INTERVAL (250 * MILLISECOND)
enum { QUIET_POLLS = 2, POLLS_BEFORE_WARNING = 40 };
enum {
    WRITES = IN_MODIFY | IN_CLOSE_WRITE,
    REPLACEMENTS = IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE
};

struct watched {
    int id;       /* inotify's, or -1 */
    bool writing; /* it has seen a write, and no close since */
};

static struct {
    const char *path;
    watch_callback *changed;
    struct event *timer;
    int inotify; /* -1 while watch_file is off */
    /* A new file's first write shows only in its folder, and a bind mount's only in the file. */
    struct watched file, folder;
    char name[NAME_MAX + 1]; /* within the folder */
    struct stat seen;
    unsigned quiet_polls;
    bool unread;     /* since it last changed */
    uint64_t digest; /* of the text that was last applied or refused */
} watch = {.inotify = -1};

static void note_event(const struct inotify_event *event)
{
    if (event->wd == watch.file.id)
        watch.file.writing = event->mask & IN_MODIFY;
    else if (event->wd == watch.folder.id && event->len > 0 && strcmp(event->name, watch.name) == 0)
        watch.folder.writing = event->mask & IN_MODIFY;
    else
        return;
    watch.quiet_polls = 0;
    watch.unread = true;
}

static void read_events(void)
{
    alignas(struct inotify_event) char buffer[4096];
    for (ssize_t length; (length = read(watch.inotify, buffer, sizeof buffer)) > 0;) {
        for (const char *next = buffer; next < buffer + length;) {
            const struct inotify_event *event = (const void *)next;
            note_event(event);
            next += sizeof *event + event->len;
        }
    }
}

static void set_watch(struct watched *watched, const char *path, uint32_t events)
{
    int id = inotify_add_watch(watch.inotify, path, events);
    if (id < 0 && errno != ENOENT)
        log_limited("watch_file cannot tell whether a writer has finished in %s: %s", path,
                    strerror(errno));
    if (id == watched->id)
        return;
    inotify_rm_watch(watch.inotify, watched->id);
    *watched = (struct watched){.id = id};
}

/* While the file is missing, the folder that it was in stays watched. */
static void watch_target(void)
{
    char target[PATH_MAX];
    if (!realpath(watch.path, target))
        return;
    set_watch(&watch.file, target, WRITES);
    char *slash = strrchr(target, '/');
    if (strcmp(slash + 1, watch.name) != 0)
        watch.folder.writing = false;
    *stpncpy(watch.name, slash + 1, NAME_MAX) = '\0';
    slash[1] = '\0';
    set_watch(&watch.folder, target, WRITES | REPLACEMENTS | IN_EXCL_UNLINK);
}

static bool same_version(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           clock_microseconds(a->st_ctim) == clock_microseconds(b->st_ctim);
}

/* Whether the file is there, has stood still for long enough, and has no writer. */
static bool is_settled(void)
{
    read_events();
    struct stat now;
    if (stat(watch.path, &now) != 0)
        now = (struct stat){0};
    if (!same_version(&now, &watch.seen)) {
        watch.seen = now;
        watch.quiet_polls = 0;
        watch.unread = true;
        watch_target();
    }
    return S_ISREG(now.st_mode) && now.st_size > 0 && watch.quiet_polls >= QUIET_POLLS &&
           !watch.file.writing && !watch.folder.writing;
}

static void offer_file(void)
{
    size_t length = 0;
    char *text = file_read(watch.path, &length);
    if (!text) {
        log_error("watch_file cannot read %s: %s", watch.path, strerror(errno));
        watch.unread = false;
    } else if (is_settled()) { /* or a writer has begun meanwhile */
        uint64_t digest = config_digest(text, length);
        if (digest == watch.digest || watch.changed(text, length)) {
            watch.digest = digest;
            watch.unread = false;
        }
    }
    free(text);
}

static void on_poll(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    timer_set(watch.timer, POLL_INTERVAL);
    watch.quiet_polls++;
    if (is_settled() && watch.unread)
        offer_file();
    else if (watch.unread && watch.quiet_polls == POLLS_BEFORE_WARNING)
        log_warning("watch_file waits: %s is missing, empty or still open for writing", watch.path);
}

static void turn_on(void)
{
    watch.inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watch.inotify < 0) {
        log_error("watch_file is off, since inotify cannot be had: %s", strerror(errno));
        return;
    }
    watch.file = watch.folder = (struct watched){.id = -1};
    watch.seen = (struct stat){0};
    is_settled();
    timer_set(watch.timer, POLL_INTERVAL);
}

static void turn_off(void)
{
    evtimer_del(watch.timer);
    close(watch.inotify);
    watch.inotify = -1;
}

void watch_follow(const struct config *config)
{
    watch.digest = config->digest;
    if (config->watch_file && watch.inotify < 0)
        turn_on();
    else if (!config->watch_file && watch.inotify >= 0)
        turn_off();
}

void watch_start(struct event_base *base, const char *path, watch_callback *changed)
{
    watch.path = path;
    watch.changed = changed;
    watch.timer = allocated(evtimer_new(base, on_poll, NULL));
}

void watch_stop(void)
{
    if (watch.inotify >= 0)
        turn_off();
    event_free(watch.timer);
}
