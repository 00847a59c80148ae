#include "state/state.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "state/journal.h"
#include "state/old_release.h"
#include "state/recorder.h"
#include "state/replay.h"

/* Drafts that only save room or mend the file take at most one part in this many of the time. */
enum { DRAFT_SHARE = 10 };

/* An export never outlives its boot, even on a machine that cannot tell one from the next. */
enum { EXPORT_BOOT = 1, EXPORT_STEP = 64 << 10 };

static struct state {
    struct folder folder; /* its path is NULL unless it is open */
    uint64_t boot;

    /* What was found at the start. */
    bool has_entries;
    bool is_whole;
    bool is_imported;     /* it is an export, and not the folder's */
    bool is_of_version_1; /* or may be */

    bool is_restored;
    const struct snapshot *snapshot; /* the last that was saved */
    uint64_t next_draft_at;
} state;

static struct {
    int file;
    uint64_t end;
    struct encoder entries;
    int error;
} export;

/* It keeps its own name too, in case this start fails. */
static void set_damaged_journal_aside(void)
{
    const struct folder *folder = &state.folder;
    unlink(folder->damaged);
    if (link(folder->journal, folder->damaged) == 0)
        log_error("%s is damaged, so only a part of it is used; it is kept as %s", folder->journal,
                  folder->damaged);
    else
        log_error("%s is damaged, so only a part of it is used; it cannot be kept as %s: %s",
                  folder->journal, folder->damaged, strerror(errno));
}

/* Sets `is_whole` to whether all of it could be read. */
static enum header_verdict read_file(FILE *file, struct seal *seal)
{
    enum header_verdict verdict = format_read_header(file, seal);
    state.is_of_version_1 = seal->version == 1 || verdict == HEADER_EMPTY;
    state.has_entries = verdict == HEADER_GOOD;
    state.is_whole = state.has_entries && replay_read(file, seal);
    fclose(file);
    return verdict;
}

static bool read_journal(void)
{
    const char *path = state.folder.journal;
    FILE *file = fopen(path, "re");
    if (!file && errno == ENOENT)
        return true;
    if (!file) {
        log_error("cannot read %s: %s", path, strerror(errno));
        return false;
    }
    struct seal seal = {0};
    enum header_verdict verdict = read_file(file, &seal);
    if (verdict == HEADER_NEWER) {
        log_error("%s is in format %u, and this mcring reads only up to %d: run the newer release, "
                  "or delete the file",
                  path, seal.version, FORMAT_VERSION);
        return false;
    }
    if (!state.is_whole && verdict != HEADER_EMPTY) {
        set_damaged_journal_aside();
    } else if (!seal.stopped && (seal.boot == 0 || seal.boot != state.boot)) {
        log_warning("%s may lack its last records: the machine went down under the proxy, or the "
                    "file could not be written",
                    path);
        state.is_whole = false;
    }
    return true;
}

bool state_open(const char *path, uint64_t boot)
{
    if (!folder_open(&state.folder, path))
        return false;
    state.boot = boot;
    journal_open(&state.folder, boot);
    if ((state.is_imported || read_journal()) && journal_start())
        return true;
    state_release();
    return false;
}

uint32_t state_proxy_id(void)
{
    return state.is_whole ? replay_proxy_id() : 0;
}

void state_restore(const struct config *config)
{
    if (state.is_restored)
        return;
    state.is_restored = true;
    for (size_t i = 0; i < config->pool_count; i++)
        placement_remember_secret(config->pools[i].placement.hasher.secret);
    if (!replay_apply(config, state.is_imported ? EXPORT_BOOT : state.boot,
                      state.is_imported && state.is_whole)) {
        if (state.is_whole && !state.is_imported)
            set_damaged_journal_aside();
        state.is_whole = false;
    }
}

/* Release 0.2.0 told no map of what the servers had missed. */
static void distrust_servers(const struct snapshot *snapshot)
{
    log_warning("nothing says which writes the servers have missed, so they are cleaned of all "
                "keys");
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (snapshot_clients_use(snapshot, snapshot->servers[i]))
            ledger_lose_track(snapshot->servers[i]->ledger);
}

static void report_restored(const struct snapshot *snapshot)
{
    size_t records = 0;
    for (size_t i = 0; i < snapshot->server_count; i++)
        records += snapshot->servers[i]->ledger->missed.count;
    log_info("restored from %s: servers %zu, missed writes %zu", state.folder.path,
             snapshot->server_count, records);
}

static void draft(void)
{
    uint64_t began = clock_refresh();
    journal_begin_draft();
    recorder_state_all(state.snapshot, journal_add);
    journal_end_draft();
    state.next_draft_at = began + DRAFT_SHARE * (clock_refresh() - began);
}

/* Ids are this process's own, so it starts a file of its own. */
static void begin(const struct snapshot *snapshot)
{
    if (state.has_entries && !state.is_imported)
        report_restored(snapshot);
    if (state.is_of_version_1 && !state.is_whole)
        distrust_servers(snapshot);
    replay_end();
    if (state.folder.path) {
        observer = &recorder;
        draft();
    }
}

void state_save_snapshot(const struct snapshot *snapshot)
{
    bool is_first = !state.snapshot;
    state.snapshot = snapshot;
    if (is_first) {
        begin(snapshot);
    } else if (observer) {
        recorder_add_servers(snapshot);
        recorder_add_maps(snapshot);
    }
}

void state_save_maps(void)
{
    if (!observer)
        old_copies_review();
    else if (recorder_is_misleading())
        draft();
    else
        recorder_add_maps(state.snapshot);
}

void state_tick(void)
{
    if (!observer)
        return;
    state_save_maps();
    if ((journal_has_failed() || recorder_is_bloated()) && clock_refresh() >= state.next_draft_at)
        draft();
    journal_request_sync();
}

void state_close(void)
{
    if (observer) {
        state_save_maps();
        journal_stop();
        if (journal_has_failed()) {
            draft();
            journal_write();
        }
        journal_seal();
        if (journal_has_failed())
            log_error("%s is incomplete, so the next start will lack some records",
                      state.folder.journal);
    }
    state_release();
}

void state_release(void)
{
    observer = NULL;
    if (state.folder.path) {
        journal_stop();
        journal_close();
        folder_close(&state.folder);
    }
    replay_end();
    old_copies_stop();
    state = (struct state){0};
}

static void write_export(void)
{
    if (!export.error &&
        !format_write_entries(export.file, &export.end, encoder_span(&export.entries)))
        export.error = errno;
    export.entries.length = 0;
}

static void add_to_export(const struct entry *entry)
{
    format_add_entry(&export.entries, entry);
    if (export.entries.length >= EXPORT_STEP)
        write_export();
}

bool state_export(const struct snapshot *snapshot, int file)
{
    journal_stop(); /* replies that waited for it go along */
    export.file = file;
    export.end = FORMAT_HEADER_SIZE;
    recorder_state_all(snapshot, add_to_export);
    write_export();
    encoder_free(&export.entries);
    errno = export.error;
    return !export.error && format_write_header(file, &(struct seal){.version = FORMAT_VERSION,
                                                                     .boot = EXPORT_BOOT,
                                                                     .length = export.end,
                                                                     .stopped = true});
}

void state_import(int file)
{
    state.is_imported = true;
    FILE *stream = fdopen(fcntl(file, F_DUPFD_CLOEXEC, 0), "r");
    if (!stream)
        return;
    rewind(stream);
    read_file(stream, &(struct seal){0});
}

bool state_import_has_failed(void)
{
    return state.is_imported && !state.is_whole;
}
