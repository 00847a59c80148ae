#include "state/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "client/unwritten.h"

/* What the writer is to do next. */
struct batch {
    struct encoder entries;
    bool is_draft;
    bool syncs;
};

static struct {
    pthread_mutex_t mutex; /* guards the next five; never held while the disk is used */
    struct batch next;
    bool is_drafting;
    bool is_woken;
    bool stops;
    struct loop *loop; /* NULL unless the thread runs */

    _Atomic bool failed;
    _Atomic uint64_t size;
    pthread_t thread;
    const struct folder *folder;
    uint64_t boot;
} journal = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static struct {
    int file; /* or -1 */
    uint64_t end;
    uint64_t synced_end;
    bool is_marked; /* as incomplete, since it failed */
    bool stops;
} writer;

static bool write_seal(int file, uint64_t length, bool stopped)
{
    return format_write_header(file, &(struct seal){.version = FORMAT_VERSION,
                                                    .boot = journal.boot,
                                                    .length = length,
                                                    .stopped = stopped});
}

/* As if it were of another boot. Where even that needs room on the disk, the file is emptied. */
static bool mark_incomplete(void)
{
    FILE *file = fopen(journal.folder->journal, "r+e");
    if (!file)
        return errno == ENOENT || (writer.file >= 0 && ftruncate(writer.file, 0) == 0);
    struct seal seal = {0};
    bool is_good = format_read_header(file, &seal) == HEADER_GOOD;
    seal.boot = 0;
    seal.stopped = false;
    bool marked =
        (is_good && format_write_header(fileno(file), &seal)) || ftruncate(fileno(file), 0) == 0;
    fdatasync(fileno(file));
    fclose(file);
    return marked;
}

static void fail(int error)
{
    const char *path = journal.folder->journal;
    if (!journal.failed)
        log_error("cannot write %s: %s. The proxy goes on serving, and keeps trying; a restart "
                  "before then is like one without state_dir",
                  path, strerror(error));
    journal.failed = true;
    journal.size = 0;
    writer.is_marked = writer.is_marked || mark_incomplete();
    if (!writer.is_marked)
        log_limited("cannot mark %s as incomplete: %s. Delete it before the proxy starts again",
                    path, strerror(errno));
}

/* The folder is synced, or a power cut could bring back a file that says that it is whole. */
static bool replace_file(struct span entries)
{
    const struct folder *folder = journal.folder;
    uint64_t end = FORMAT_HEADER_SIZE;
    int file = open(folder->draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    if (!format_write_entries(file, &end, entries) || !write_seal(file, end, false) ||
        fdatasync(file) != 0 || rename(folder->draft, folder->journal) != 0) {
        int error = errno;
        close(file);
        unlink(folder->draft);
        errno = error;
        return false;
    }
    if (writer.file >= 0)
        close(writer.file);
    writer.file = file;
    writer.end = writer.synced_end = end;
    writer.is_marked = false;
    if (!folder_sync(folder))
        return false;
    if (atomic_exchange(&journal.failed, false))
        log_info("%s is complete again", folder->journal);
    return true;
}

/* The seal follows the sync, so it never claims what is not on the disk. */
static bool sync_file(bool stopped)
{
    struct stat status;
    if (fstat(writer.file, &status) != 0)
        return false;
    errno = ENOENT; /* writes to a file that somebody has deleted succeed, and are lost */
    if (status.st_nlink == 0)
        return false;
    if (writer.end == writer.synced_end && !stopped)
        return true;
    writer.synced_end = writer.end;
    return fdatasync(writer.file) == 0 && write_seal(writer.file, writer.end, stopped) &&
           (!stopped || fdatasync(writer.file) == 0);
}

void journal_write(void)
{
    pthread_mutex_lock(&journal.mutex);
    journal.is_woken = false;
    writer.stops = journal.stops;
    if (journal.is_drafting) {
        pthread_mutex_unlock(&journal.mutex);
        return;
    }
    struct batch batch = journal.next;
    journal.next = (struct batch){0};
    uint64_t noted = unwritten.noted;
    pthread_mutex_unlock(&journal.mutex);

    struct span entries = encoder_span(&batch.entries);
    bool written = batch.is_draft
                       ? replace_file(entries)
                       : !journal.failed && format_write_entries(writer.file, &writer.end, entries);
    if (written)
        journal.size = writer.end;
    else
        fail(errno);
    unwritten.written = noted;
    encoder_free(&batch.entries);
    if (batch.syncs && !journal.failed && !sync_file(false))
        fail(errno);
}

static void on_woken(struct task *task)
{
    (void)task;
    journal_write();
}

static void wake_and_unlock(void)
{
    static struct task task = {.run = on_woken};
    if (journal.loop && !journal.is_woken && (!journal.is_drafting || journal.stops)) {
        journal.is_woken = true;
        loop_post(journal.loop, &task);
    }
    pthread_mutex_unlock(&journal.mutex);
}

void journal_add(const struct entry *entry)
{
    pthread_mutex_lock(&journal.mutex);
    format_add_entry(&journal.next.entries, entry);
    wake_and_unlock();
}

void journal_add_awaited(const struct entry *entry, struct span key)
{
    pthread_mutex_lock(&journal.mutex);
    format_add_entry(&journal.next.entries, entry);
    unwritten_note(key);
    wake_and_unlock();
}

uint64_t journal_size(void)
{
    return journal.size;
}

bool journal_has_failed(void)
{
    return journal.failed;
}

void journal_open(const struct folder *folder, uint64_t boot)
{
    journal.folder = folder;
    journal.boot = boot;
    journal.is_drafting = true; /* the earlier process's file stays until then */
    writer.file = -1;
    writer.is_marked = false;
}

void journal_begin_draft(void)
{
    pthread_mutex_lock(&journal.mutex);
    journal.next.entries.length = 0;
    journal.is_drafting = journal.next.is_draft = true;
    pthread_mutex_unlock(&journal.mutex);
}

void journal_end_draft(void)
{
    pthread_mutex_lock(&journal.mutex);
    journal.is_drafting = false;
    wake_and_unlock();
}

void journal_request_sync(void)
{
    pthread_mutex_lock(&journal.mutex);
    journal.next.syncs = true;
    wake_and_unlock();
}

static void *run_writer(void *loop)
{
    pthread_setname_np(pthread_self(), "mcring-journal");
    loop_enter(loop);
    while (!writer.stops)
        loop_run_pass();
    return NULL;
}

bool journal_start(void)
{
    struct loop *loop = loop_new(0);
    journal.stops = writer.stops = false;
    int error = pthread_create(&journal.thread, NULL, run_writer, loop);
    if (error) {
        log_error("cannot start a thread: %s", strerror(error));
        loop_free(loop);
        return false;
    }
    pthread_mutex_lock(&journal.mutex);
    journal.loop = loop;
    pthread_mutex_unlock(&journal.mutex);
    return true;
}

void journal_stop(void)
{
    if (!journal.loop)
        return;
    pthread_mutex_lock(&journal.mutex);
    journal.stops = true;
    wake_and_unlock();
    pthread_join(journal.thread, NULL);
    loop_free(journal.loop);
    journal.loop = NULL;
}

void journal_seal(void)
{
    if (!journal.failed && !sync_file(true))
        fail(errno);
}

void journal_close(void)
{
    if (writer.file >= 0)
        close(writer.file);
    encoder_free(&journal.next.entries);
    journal.next = (struct batch){0};
    journal.failed = false;
    journal.size = 0;
    unwritten.written = unwritten.noted;
}
