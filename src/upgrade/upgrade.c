#include "upgrade/upgrade.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "client/acceptor.h"
#include "client/misslocks.h"
#include "config/file.h"
#include "config/load.h"
#include "control/listeners.h"
#include "control/reload.h"
#include "control/snapshots.h"
#include "dns/dns.h"
#include "group/group.h"
#include "placement/accesses.h"
#include "placement/rings.h"
#include "plan/transfers.h"
#include "state/state.h"
#include "stats/counters.h"
#include "upgrade/client_handoff.h"
#include "upgrade/figures.h"
#include "upgrade/rule_state.h"
#include "upgrade/upgrade_check.h"
#include "upgrade/upgrade_state.h"

#define WORKER_PATIENCE SECOND
#define ADMIN_PATIENCE (250 * MILLISECOND)
#define POLL_INTERVAL MILLISECOND
#define RELOAD_PATIENCE (3 * SECOND)
enum { CHECKS_MAX = 20 };

/* The program and the file that are being checked. */
struct subject {
    struct stat program;
    struct encoder file;
};

static struct {
    struct upgrade_setup setup; /* zeros until the proxy serves */
    bool is_due;                /* once it does */
    bool is_stopped;
    unsigned checks; /* for the request under way, or 0 */
    uint64_t requested_at;
    struct subject subject;
    struct encoder found_names;
    struct encoder parts[PART_COUNT];
    struct exec_files files;
    int journal;
    struct event *poll;
    uint64_t preparing_since;
} upgrade = {.files.rings = -1};

static void check(void);

static void forget_subject(void)
{
    encoder_free(&upgrade.subject.file);
    rings_let_go();
    close(upgrade.files.rings);
    upgrade.files.rings = -1;
}

/* Frees `cause`. */
static void give_up(char *cause)
{
    log_error("upgrade failed: %s. The running program goes on", cause);
    figures_note_outcome(upgrade.setup.status, cause);
    free(cause);
    upgrade.checks = 0;
    forget_subject();
    sd_notify(0, "READY=1");
}

/* What is missing is left as zeros, for the upgrade check to report. */
static struct subject find_subject(void)
{
    struct subject subject = {0};
    stat(upgrade.setup.program, &subject.program);
    size_t length = 0;
    char *text = upgrade.setup.path ? file_read(upgrade.setup.path, &length) : NULL;
    if (text)
        encode_raw(&subject.file, (struct span){text, length});
    free(text);
    return subject;
}

static bool subject_has_changed(void)
{
    struct subject now = find_subject();
    const struct subject *then = &upgrade.subject;
    bool same =
        now.program.st_ino == then->program.st_ino &&
        clock_microseconds(now.program.st_ctim) == clock_microseconds(then->program.st_ctim) &&
        now.file.length == then->file.length &&
        (!now.file.length || memcmp(now.file.bytes, then->file.bytes, now.file.length) == 0);
    encoder_free(&now.file);
    return !same;
}

static void pack(void)
{
    struct daemon_status *status = upgrade.setup.status;
    struct encoder *parts = upgrade.parts;
    encode_text(&parts[PART_PROCESS], upgrade.setup.program);
    encode_number(&parts[PART_PROCESS], status->worker_count);
    encode_number(&parts[PART_PROCESS], (unsigned)upgrade.journal);
    encode_number(&parts[PART_PROCESS], status->snapshot->server_count);
    parts[PART_FILE] = upgrade.subject.file;
    const char *running = snapshots_config()->text;
    if (running)
        encode_raw(&parts[PART_RUNNING_FILE], (struct span){running, strlen(running)});
    placement_pack_secrets(&parts[PART_SECRETS]);
    dns_pack(&parts[PART_NAMES]);
    encode_raw(&parts[PART_NAMES], encoder_span(&upgrade.found_names));
    if (group_is_on())
        group_pack(&parts[PART_GROUP]);
    figures_fields((struct fields){.out = &parts[PART_FIGURES]}, status);
    progress_fields((struct fields){.out = &parts[PART_PROGRESS]}, status);
    misslocks_pack(&parts[PART_MISS_LOCKS]);
    rule_state_fields((struct fields){.out = &parts[PART_RULES]},
                      status->snapshot->layout->config->rules);
}

static _Noreturn void hand_off(void)
{
    client_handoff_pack(&upgrade.parts[PART_CONNECTIONS]);
    pack();
    if (!state_export(upgrade.setup.status->snapshot, upgrade.journal) ||
        !upgrade_state_write(upgrade.files.state, upgrade.parts)) {
        log_error("upgrade failed: there is no room for the state, so the proxy ends: %s",
                  strerror(errno));
        _exit(EXIT_FAILURE);
    }
    upgrade_exec(upgrade.files, upgrade.setup.program, upgrade.setup.argv, NULL);
    upgrade_exec_earlier(upgrade.files,
                         xasprintf("cannot run %s: %s", upgrade.setup.program, strerror(errno)),
                         upgrade.setup.argv);
}

static void on_poll(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    uint64_t waited = clock_refresh() - upgrade.preparing_since;
    if ((client_handoff_is_prepared() || waited >= WORKER_PATIENCE) &&
        (listeners_admin_is_idle() || waited >= ADMIN_PATIENCE))
        hand_off();
    timer_set(upgrade.poll, POLL_INTERVAL);
}

/* The last step that can be undone. Sets errno if it fails. */
static bool open_descriptors(void)
{
    /* libcurl opens some that would outlive exec(), and pile up with each upgrade. */
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    fcntl(upgrade.files.rings, F_SETFD, 0);
    upgrade.files.program = open("/proc/self/exe", O_PATH);
    upgrade.files.state = memfd_create("mcring-parcel", 0);
    upgrade.journal = memfd_create("mcring-journal", 0);
    if (upgrade.files.program >= 0 && upgrade.files.state >= 0 && upgrade.journal >= 0 &&
        listeners_pack(&upgrade.parts[PART_LISTENERS]))
        return true;
    int error = errno;
    close(upgrade.files.program);
    close(upgrade.files.state);
    close(upgrade.journal);
    errno = error;
    return false;
}

static void prepare(void)
{
    event_del(upgrade.setup.signals);
    reload_stop("the proxy is being upgraded");
    admin_answer_waiting();
    listeners_shut_admin();
    client_handoff_prepare();
    upgrade.preparing_since = clock_refresh();
    upgrade.poll = allocated(evtimer_new(upgrade.setup.base, on_poll, NULL));
    timer_set(upgrade.poll, POLL_INTERVAL);
}

static const char *find_obstacle(void)
{
    const struct daemon_status *status = upgrade.setup.status;
    struct rlimit limit;
    if (status->stuck)
        return "a worker is stuck";
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        limit.rlim_cur / 2 < status->snapshot->layout->config->memory_limit)
        return "the limit on file sizes is under twice memory_limit, so the state may not fit";
    return NULL;
}

/*
 * If the new program fails, this one starts again from the running text, and reads the files that
 * it names. Returns why it could not, for the caller to free; or NULL.
 */
static char *check_way_back(void)
{
    const char *running = snapshots_config()->text;
    if (!running)
        return NULL;
    const char *setting = upgrade_check_needs_restart(upgrade.setup.first, snapshots_config());
    if (setting)
        return xasprintf("reload first, since the last reload had a change to %s, which needs a "
                         "restart, and there would be no way back",
                         setting);
    struct config_report report = {0};
    struct config *config = config_parse(upgrade.setup.path, running, strlen(running), &report);
    char *cause = report.error_count > 0
                      ? xasprintf("reload first, since the running configuration no longer loads, "
                                  "and there would be no way back to it: %s",
                                  report.errors[0])
                      : NULL;
    config_release(config);
    config_report_free(&report);
    return cause;
}

static bool file_is_edited(void)
{
    const char *running = snapshots_config()->text;
    return running && !span_is(encoder_span(&upgrade.subject.file), running);
}

/* An edit that a reload would refuse. A file that only the new program loads goes unchecked. */
static char *check_transfers(void)
{
    if (!file_is_edited())
        return NULL;
    struct config_report report = {0};
    struct span text = encoder_span(&upgrade.subject.file);
    struct config *config = config_parse(upgrade.setup.path, text.start, text.length, &report);
    if (config)
        transfers_refuse(upgrade.setup.status->snapshot, config,
                         &(struct source){.path = upgrade.setup.path, .report = &report});
    char *cause = config && report.error_count > 0 ? xstrdup(report.errors[0]) : NULL;
    config_release(config);
    config_report_free(&report);
    return cause;
}

/* Those that the new file leaves out are reached by their stored settings. */
static char *check_accesses(void)
{
    const struct snapshot *snapshot = upgrade.setup.status->snapshot;
    return accesses_check_files(snapshot->servers, snapshot->server_count, file_is_edited());
}

/* Records are copied once, and their old memory is free before they are read back. */
static size_t memory_needed(void)
{
    struct counters total;
    counters_sum(&total, 0);
    size_t buffered = tally_get(&total.gauges[GAUGE_BUFFERED_BYTES]);
    return CLIENT_HANDOFF_COPIES * buffered + missed_bytes();
}

/* The child needs room to build in too. Without that room, the pause is longer. */
static void save_rings(void)
{
    if (capacity_free_memory() < memory_needed() + 2 * rings_size())
        return;
    upgrade.files.rings = memfd_create("mcring-rings", 0);
    rings_save(upgrade.files.rings);
}

static void proceed(struct span names)
{
    char *cause = check_way_back();
    if (!cause)
        cause = check_transfers();
    if (!cause)
        cause = check_accesses();
    if (!cause)
        cause = capacity_check_memory(memory_needed());
    if (!cause && !open_descriptors())
        cause = xasprintf("cannot open what it takes along: %s", strerror(errno));
    if (cause) {
        give_up(cause);
        return;
    }
    encode_raw(&upgrade.found_names, names);
    prepare();
}

static void on_checked(const char *refusal, struct span names)
{
    const char *obstacle = refusal ? refusal : find_obstacle();
    if (obstacle)
        give_up(xstrdup(obstacle));
    else if (reload_is_under_way() || subject_has_changed())
        check();
    else
        proceed(names);
}

static void check(void)
{
    const struct upgrade_setup *setup = &upgrade.setup;
    /* Without free memory, the child might bring on the kernel's OOM killer. */
    char *cause =
        ++upgrade.checks > CHECKS_MAX && clock_refresh() > upgrade.requested_at + RELOAD_PATIENCE
            ? xstrdup("a reload is under way, or the program or the file keeps changing")
            : capacity_check_memory(memory_needed());
    if (cause) {
        give_up(cause);
        return;
    }
    forget_subject();
    upgrade.subject = find_subject();
    save_rings();
    struct load load = {acceptor_client_count(), setup->status->snapshot->server_count,
                        setup->status->worker_count};
    upgrade_check_start(setup->base, setup->program, setup->argv, setup->first, load,
                        upgrade.files.rings, on_checked);
}

void upgrade_start(struct upgrade_setup setup)
{
    upgrade.setup = setup;
    if (upgrade.is_due)
        upgrade_request();
}

void upgrade_request(void)
{
    if (upgrade.is_stopped) {
        log_error("upgrade failed: the proxy is stopping");
    } else if (!upgrade.setup.base) {
        upgrade.is_due = true;
    } else if (upgrade.checks == 0) { /* else that one notices if anything has changed */
        sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic());
        upgrade.requested_at = clock_refresh();
        check();
    }
}

void upgrade_stop(void)
{
    if (upgrade.checks > 0)
        log_error("upgrade failed: the proxy is stopping");
    upgrade_check_cancel();
    forget_subject();
    upgrade.checks = 0;
    upgrade.is_stopped = true;
}
