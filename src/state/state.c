#include "state/state.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "cluster/known.h"
#include "job/flushes.h"
#include "state/journal.h"
#include "state/recorder.h"
#include "state/replay.h"

#define CONSEQUENCE "so all that the servers hold now counts as absent"

/* After a compaction fails, the next waits this many times as long as that one took. */
enum { RETRY_FACTOR = 10 };

/* An export never outlives its boot, even on a machine that cannot tell one from the next. */
enum { EXPORT_BOOT = 1 };

static struct state {
    struct folder folder; /* its path is NULL unless it is open */
    uint64_t boot;

    /* What was found there, until it has been restored. */
    FILE *found;
    enum header_verdict verdict;
    struct seal seal;
    bool distrusted;
    bool imported; /* it is an export, and not the folder's */

    const struct snapshot *snapshot; /* the last that was restored or saved */
    size_t sweeps_saved;
    uint64_t retry_at;
} state;

static bool import_has_failed;

static bool inspect_journal(void)
{
    const char *path = state.folder.journal;
    state.found = fopen(path, "re");
    if (!state.found && errno == ENOENT)
        return true;
    if (!state.found) {
        log_error("cannot read %s: %s", path, strerror(errno));
        return false;
    }
    uint32_t version = 0;
    state.verdict = format_read_header(state.found, &state.seal, &version);
    if (state.verdict == HEADER_NEWER)
        log_error("%s is in format %u, and this mcring reads only up to %d: run the newer release, "
                  "or flush every server and delete the file",
                  path, version, FORMAT_VERSION);
    return state.verdict != HEADER_NEWER;
}

bool state_open(const char *path, uint64_t boot)
{
    if (!folder_open(&state.folder, path))
        return false;
    state.boot = boot;
    journal_open(&state.folder, boot);
    if (state.imported || inspect_journal())
        return true;
    state_release();
    return false;
}

/* It keeps its own name too: a start that found no journal at all would trust every server. */
static void set_damaged_journal_aside(void)
{
    const struct folder *folder = &state.folder;
    unlink(folder->damaged);
    if (link(folder->journal, folder->damaged) == 0)
        log_error("%s is damaged, " CONSEQUENCE "; the file is kept as %s", folder->journal,
                  folder->damaged);
    else
        log_error("%s is damaged, " CONSEQUENCE "; the file cannot be kept as %s: %s",
                  folder->journal, folder->damaged, strerror(errno));
}

/* Clients had been answered for the writes that were on their way there. */
static void distrust_mirrors(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        if (!snapshot_only_mirrors_to(snapshot, server))
            continue;
        log_warning("the proxy was not stopped, so mirror server %s may have missed its last "
                    "writes: all that it holds now counts as absent",
                    server->address.text);
        ledger_lose_track(server->ledger);
    }
}

static struct snapshot *load(struct keyring *keyring)
{
    const char *path = state.folder.journal;
    if (state.verdict == HEADER_EMPTY) {
        log_warning("%s could not be written when the proxy last ran, " CONSEQUENCE, path);
        known_add_all();
        return NULL;
    }
    if (state.verdict == HEADER_GOOD &&
        (state.seal.stopped || seal_is_of_boot(&state.seal, state.boot))) {
        struct snapshot *snapshot = replay_all(state.found, &state.seal, state.boot, keyring);
        if (snapshot && !state.seal.stopped)
            distrust_mirrors(snapshot);
        if (snapshot)
            return snapshot;
    } else if (state.verdict == HEADER_GOOD &&
               replay_endpoints(state.found, &state.seal, state.boot)) {
        log_warning("the proxy was not stopped before this machine last started, and %s may lack "
                    "its last writes, " CONSEQUENCE,
                    path);
        return NULL;
    }
    set_damaged_journal_aside();
    known_add_all();
    return NULL;
}

static struct snapshot *load_export(struct keyring *keyring)
{
    uint32_t version;
    struct snapshot *snapshot =
        state.found && format_read_header(state.found, &state.seal, &version) == HEADER_GOOD
            ? replay_all(state.found, &state.seal, EXPORT_BOOT, keyring)
            : NULL;
    if (!snapshot)
        known_add_all();
    return snapshot;
}

static void report_restored(const struct snapshot *snapshot, const struct keyring *keyring)
{
    size_t records = 0;
    size_t handovers = 0;
    for (size_t i = 0; i < snapshot->server_count; i++)
        records += snapshot->servers[i]->ledger->missed.count;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        handovers += snapshot->handovers[i].progress != NULL;
    log_info("restored from %s: servers %zu, missed writes %zu, hand-overs %zu", state.folder.path,
             snapshot->server_count, records, handovers);
    if (keyring->lacked_one)
        log_warning("an earlier placement in %s used a hash_key that is no longer configured, so "
                    "the keys stored under it miss. To keep them, change the key by a reload, and "
                    "let its hand-over end before a restart",
                    state.folder.path);
}

struct snapshot *state_restore(const struct config *config, const struct config *peer)
{
    if (!state.found && !state.imported)
        return NULL;
    struct keyring keyring = {.configs = {config, peer}};
    struct snapshot *snapshot = state.imported ? load_export(&keyring) : load(&keyring);
    if (state.found)
        fclose(state.found);
    state.found = NULL;
    state.distrusted = !snapshot;
    state.snapshot = snapshot;
    import_has_failed = state.imported && !snapshot;
    if (snapshot && !state.imported)
        report_restored(snapshot, &keyring);
    return snapshot;
}

static size_t count_sweeps_done(void)
{
    size_t count = 0;
    for (size_t i = 0; i < state.snapshot->layout->pool_count; i++)
        count += handover_is_swept(&state.snapshot->handovers[i]);
    return count;
}

static void add_snapshot(void)
{
    state.sweeps_saved = count_sweeps_done();
    recorder_add_snapshot(state.snapshot);
}

static void compact(void)
{
    uint64_t began = clock_refresh();
    if (!recorder_compact(state.snapshot))
        state.retry_at = began + RETRY_FACTOR * (clock_refresh() - began);
}

void state_save_snapshot(const struct snapshot *snapshot)
{
    if (!state.folder.path && !state.imported)
        return;
    /* The janitor tells a newcomer of a delayed flush too, but a crash may come first. */
    clock_refresh();
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        if (!state.snapshot || !snapshot_server(state.snapshot, server->id))
            flushes_catch_up(server);
        if (state.distrusted)
            ledger_inherit_abandoned(server->ledger);
    }
    if (state.snapshot)
        flushes_catch_up_pools(state.snapshot->layout, snapshot->layout);
    state.distrusted = state.imported = false;
    state.snapshot = snapshot;
    if (!state.folder.path)
        return;
    if (observer) {
        add_snapshot();
        journal_sync(false);
    } else {
        /* Ids are this process's own, so it starts a file of its own. */
        observer = &recorder;
        compact();
    }
}

void state_tend(void)
{
    if (!observer)
        return;
    if (count_sweeps_done() != state.sweeps_saved)
        add_snapshot();
    journal_sync(false);
    if ((journal_has_failed() || recorder_should_compact()) && clock_refresh() >= state.retry_at)
        compact();
}

void state_close(void)
{
    if (observer) {
        add_snapshot();
        journal_sync(false);
        if (journal_has_failed())
            compact();
        journal_sync(true);
        if (journal_has_failed())
            log_error("%s is incomplete, so the next start will count all that the servers hold "
                      "as absent",
                      state.folder.journal);
    }
    state_release();
}

void state_release(void)
{
    if (!state.folder.path)
        return;
    observer = NULL;
    if (state.found)
        fclose(state.found);
    journal_close();
    folder_close(&state.folder);
    state = (struct state){0};
}

bool state_export(const struct snapshot *snapshot, int file)
{
    journal_begin_export(file);
    observer = &recorder;
    recorder_fill_draft(snapshot);
    return journal_end_export(EXPORT_BOOT);
}

void state_import(int file)
{
    state.imported = true;
    state.found = fdopen(fcntl(file, F_DUPFD_CLOEXEC, 0), "r");
    if (state.found)
        rewind(state.found);
}

bool state_import_has_failed(void)
{
    return import_has_failed;
}

uint64_t state_size(void)
{
    return journal_size();
}

bool state_has_failed(void)
{
    return journal_has_failed();
}
