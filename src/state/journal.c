#include "state/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

enum { CAPACITY_WORTH_KEEPING = 1 << 20 };

struct file {
    int descriptor; /* or -1; only the main thread changes it */
    uint64_t end;
    struct encoder frame; /* that has yet to be written */
};

static struct {
    _Alignas(64) _Atomic bool uncommitted; /* read before every write to a client */
    _Alignas(64) pthread_mutex_t mutex;    /* guards `live`, `drafting` and the draft's frame */
    struct file live;
    struct file draft;
    bool drafting;
    _Atomic bool failed;
    bool emptied; /* since it failed */
    _Atomic uint64_t size;

    /* The main thread's. */
    const struct folder *folder;
    uint64_t boot;
    uint64_t synced_end;
    int draft_error;
} journal = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void journal_open(const struct folder *folder, uint64_t boot)
{
    journal.folder = folder;
    journal.boot = boot;
    journal.live = journal.draft = (struct file){.descriptor = -1};
}

static void file_close(struct file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    encoder_free(&file->frame);
    *file = (struct file){.descriptor = -1};
}

void journal_close(void)
{
    file_close(&journal.live);
    file_close(&journal.draft);
    journal.uncommitted = journal.failed = journal.drafting = false;
    journal.size = 0;
}

static int create(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
}

/* Under the mutex. Unlike any mark that could be written, this needs no room on the disk. */
static void empty_file(void)
{
    const char *path = journal.folder->journal;
    int created = create(path);
    journal.emptied = created >= 0 || (errno != ENOENT && journal.live.descriptor >= 0 &&
                                       ftruncate(journal.live.descriptor, 0) == 0);
    if (!journal.emptied)
        log_limited("cannot mark %s as incomplete: %s. If the proxy stops now, flush every server "
                    "before it starts again",
                    path, strerror(errno));
    if (created >= 0)
        close(created);
    journal.size = 0;
}

/* Under the mutex. */
static void fail(int error)
{
    if (journal.failed)
        return;
    log_error("cannot write %s: %s. The proxy goes on serving, and keeps trying; if it restarts "
              "first, all that the servers hold will count as absent",
              journal.folder->journal, strerror(error));
    empty_file();
    encoder_free(&journal.live.frame);
    journal.failed = true;
}

void journal_add(const struct entry *entry)
{
    pthread_mutex_lock(&journal.mutex);
    if (!journal.failed) {
        format_add_entry(&journal.live.frame, entry);
        journal.uncommitted = true;
    }
    if (journal.drafting)
        format_add_entry(&journal.draft.frame, entry);
    pthread_mutex_unlock(&journal.mutex);
}

/* Under the mutex. The flag falls last, so that a thread whose entry is in this write waits. */
static void commit(void)
{
    struct file *live = &journal.live;
    if (format_write_frame(live->descriptor, &live->end, &live->frame))
        journal.size = journal.failed ? 0 : live->end;
    else
        fail(errno);
    if (live->frame.capacity > CAPACITY_WORTH_KEEPING)
        encoder_free(&live->frame);
    journal.uncommitted = false;
}

void journal_commit(void)
{
    if (!journal.uncommitted)
        return;
    pthread_mutex_lock(&journal.mutex);
    commit();
    pthread_mutex_unlock(&journal.mutex);
}

uint64_t journal_size(void)
{
    return journal.size;
}

bool journal_has_failed(void)
{
    return journal.failed;
}

static bool seal(int descriptor, uint64_t length, bool stopped)
{
    return format_write_header(descriptor,
                               &(struct seal){journal.boot, format_epoch(), length, stopped});
}

/* Writes to a file that somebody has deleted succeed, and are lost. */
static bool still_exists(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return false;
    errno = ENOENT;
    return status.st_nlink > 0;
}

/* Returns an errno, or 0. The seal follows the sync, so it never claims what is not on the disk. */
static int sync_to(uint64_t end, bool stopped)
{
    int descriptor = journal.live.descriptor;
    if (!still_exists(descriptor))
        return errno;
    if (end == journal.synced_end && !stopped)
        return 0;
    journal.synced_end = end;
    if (fdatasync(descriptor) != 0)
        return errno;
    pthread_mutex_lock(&journal.mutex);
    int error = journal.failed || seal(descriptor, end, stopped) ? 0 : errno;
    pthread_mutex_unlock(&journal.mutex);
    return !error && stopped && fdatasync(descriptor) != 0 ? errno : error;
}

void journal_sync(bool stopped)
{
    pthread_mutex_lock(&journal.mutex);
    commit();
    if (journal.failed && !journal.emptied)
        empty_file();
    uint64_t end = journal.live.end;
    pthread_mutex_unlock(&journal.mutex);

    int error = journal.failed ? 0 : sync_to(end, stopped);
    if (error) {
        pthread_mutex_lock(&journal.mutex);
        fail(error);
        pthread_mutex_unlock(&journal.mutex);
    }
}

static void check_draft(bool succeeded)
{
    if (!succeeded && !journal.draft_error)
        journal.draft_error = errno;
}

static void begin_draft_in(int descriptor)
{
    journal.draft_error = 0;
    journal.draft.descriptor = descriptor;
    journal.draft.end = FORMAT_HEADER_SIZE;
    check_draft(journal.draft.descriptor >= 0);
    pthread_mutex_lock(&journal.mutex);
    journal.drafting = true;
    pthread_mutex_unlock(&journal.mutex);
}

void journal_begin_draft(void)
{
    begin_draft_in(create(journal.folder->draft));
}

void journal_begin_export(int file)
{
    journal_commit();
    begin_draft_in(file);
}

bool journal_end_export(uint64_t boot)
{
    uint64_t end = journal_write_draft();
    errno = journal.draft_error;
    return end > 0 && format_write_header(journal.draft.descriptor,
                                          &(struct seal){boot, format_epoch(), end, true});
}

void journal_add_to_draft(const struct entry *entry)
{
    pthread_mutex_lock(&journal.mutex);
    format_add_entry(&journal.draft.frame, entry);
    pthread_mutex_unlock(&journal.mutex);
}

uint64_t journal_write_draft(void)
{
    struct file *draft = &journal.draft;
    pthread_mutex_lock(&journal.mutex);
    struct encoder frame = draft->frame;
    draft->frame = (struct encoder){0};
    pthread_mutex_unlock(&journal.mutex);
    check_draft(!journal.draft_error && format_write_frame(draft->descriptor, &draft->end, &frame));
    encoder_free(&frame);
    return journal.draft_error ? 0 : draft->end;
}

/* Under the mutex. What the live file has yet to get is in the draft too. */
static void replace_live_file(void)
{
    struct file *draft = &journal.draft;
    uint64_t synced_end = draft->end;
    check_draft(!journal.draft_error &&
                format_write_frame(draft->descriptor, &draft->end, &draft->frame) &&
                rename(journal.folder->draft, journal.folder->journal) == 0);
    if (journal.draft_error)
        return;
    struct file old = journal.live;
    journal.live = *draft;
    *draft = old;
    journal.synced_end = synced_end;
    journal.size = journal.live.end;
    journal.uncommitted = false;
    if (journal.failed)
        log_info("%s is complete again", journal.folder->journal);
    journal.failed = false;
}

bool journal_end_draft(void)
{
    struct file *draft = &journal.draft;
    check_draft(journal_write_draft() && seal(draft->descriptor, draft->end, false) &&
                fdatasync(draft->descriptor) == 0);

    pthread_mutex_lock(&journal.mutex);
    replace_live_file();
    journal.drafting = false;
    /* An earlier process's file must not pass for this one's. */
    if (journal.live.descriptor < 0)
        fail(journal.draft_error);
    pthread_mutex_unlock(&journal.mutex);

    file_close(draft);
    if (journal.draft_error) {
        unlink(journal.folder->draft);
        if (!journal.failed)
            log_limited("cannot compact %s: %s", journal.folder->journal,
                        strerror(journal.draft_error));
        return false;
    }
    /* A power cut must not bring back a file that says its writer stopped in good order. */
    int error = folder_sync(journal.folder) ? 0 : errno;
    pthread_mutex_lock(&journal.mutex);
    if (error)
        fail(error);
    pthread_mutex_unlock(&journal.mutex);
    return !error;
}
