#include "control/reload.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "backend/aliases.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "config/load.h"
#include "control/listeners.h"
#include "control/snapshots.h"
#include "control/watch.h"
#include "dns/dns.h"
#include "placement/tenancy.h"
#include "plan/transfers.h"
#include "state/state.h"

struct waiter {
    reload_callback *done;
    void *context;
    struct waiter *next;
};

static struct {
    const struct config *first; /* its threads and paths are the running ones */
    const char *path;
    struct daemon_status *status;
    void (*started)(bool is_applied);
    bool is_upgrade; /* until `first` is applied */
    char *stopped;   /* why, or NULL */

    /* The reload under way, which waits for DNS. */
    struct config *config;
    struct config_report report;
    struct waiter *waiters;
    bool is_forced;

    bool again;
    bool next_is_forced;
    struct waiter *next_waiters;
} reload;

static void begin(void);

static void answer(struct waiter **waiters, const struct plan *plan,
                   const struct config_report *report)
{
    while (*waiters) {
        struct waiter *waiter = *waiters;
        *waiters = waiter->next;
        waiter->done(plan, report, waiter->context);
        free(waiter);
    }
}

static void refuse(struct waiter **waiters, char *cause)
{
    answer(waiters, NULL, &(struct config_report){.errors = &cause, .error_count = 1});
}

static void discard(void)
{
    listeners_abandon();
    config_release(reload.config);
    reload.config = NULL;
    reload.is_forced = false;
    config_report_free(&reload.report);
}

/* Opens the sockets of the file that has been read, or logs what is wrong with it. */
static bool prepare(void)
{
    struct source source = {.path = reload.path, .report = &reload.report};
    if (reload.config)
        transfers_refuse(reload.status->snapshot, reload.config, &source);
    if (reload.report.error_count == 0)
        listeners_prepare(reload.config, &source);
    for (size_t i = 0; i < reload.report.warning_count; i++)
        log_warning("%s", reload.report.warnings[i]);
    for (size_t i = 0; i < reload.report.error_count; i++)
        log_error("%s", reload.report.errors[i]);
    return reload.report.error_count == 0;
}

static bool same_path(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_etcd(const struct config *a, const struct config *b)
{
    for (size_t i = 0; a->etcd_count == b->etcd_count && i < a->etcd_count; i++)
        if (strcmp(a->etcd[i], b->etcd[i]) != 0)
            return false;
    return a->etcd_count == b->etcd_count;
}

static void warn_of_restart(const struct config *running, const struct config *next)
{
    const struct {
        const char *name;
        bool same;
    } settings[] = {
        {"threads",
         next->threads == running->threads || next->threads == reload.status->worker_count},
        {"pid_file", same_path(running->pid_file, next->pid_file)},
        {"state_dir", same_path(running->state_dir, next->state_dir)},
        {"etcd", same_etcd(running, next)},
        {"group", strcmp(running->group, next->group) == 0},
    };
    struct source source = {.path = reload.path, .report = &reload.report};
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++) {
        if (settings[i].same)
            continue;
        log_warning("the change to `%s` needs a restart", settings[i].name);
        report_warning(&source, 0, "the change to `%s` needs a restart", settings[i].name);
    }
}

static char *join_lines(char *const *lines, size_t count)
{
    char *text;
    size_t length;
    FILE *stream = allocated(open_memstream(&text, &length));
    for (size_t i = 0; i < count; i++)
        fprintf(stream, "%s%s", i ? "\n" : "", lines[i]);
    fclose(stream);
    return allocated(text);
}

/* `plan` is NULL for a failure. One that `is_pending` has yet to reach the maps. */
static void conclude(const struct plan *plan, bool is_pending)
{
    struct daemon_status *status = reload.status;
    status->reloads.last_at = time(NULL);
    status->reloads.last_failed = !plan;
    free(status->reloads.last_warnings);
    status->reloads.last_warnings = join_lines(reload.report.warnings, reload.report.warning_count);
    free(status->reloads.last_message);
    if (plan) {
        status->reloads.applied++;
        char *summary = plan_summary(plan);
        status->reloads.last_message = xasprintf("%s%s", is_pending ? "changing: " : "", summary);
        free(summary);
        log_info("reloaded %s: %s", reload.path, status->reloads.last_message);
    } else {
        status->reloads.failed++;
        status->reloads.last_message = join_lines(reload.report.errors, reload.report.error_count);
        log_error("reload failed: the running configuration stays");
    }
    sd_notify(0, "READY=1");
    answer(&reload.waiters, plan, &reload.report);
}

static void apply(void)
{
    reload.is_upgrade = false;
    log_set_level(reload.config->log_level);
    struct plan *plan = snapshots_apply(reload.config, reload.is_forced);
    listeners_commit();
    watch_follow(reload.config);
    if (plan) {
        warn_of_restart(reload.first, reload.config);
        conclude(plan, snapshots_are_changing());
        plan_free(plan);
    } else {
        reload.started(true);
    }
}

static void on_servers_checked(void)
{
    if (reload.stopped)
        return;
    /* The earlier program has served this file, so an upgrade only bars such a server. */
    if (!reload.is_upgrade)
        tenancy_refuse(reload.config,
                       &(struct source){.path = reload.path, .report = &reload.report});
    for (size_t i = 0; i < reload.report.error_count; i++)
        log_error("%s", reload.report.errors[i]);
    if (reload.report.error_count == 0)
        apply();
    else if (reload.status->snapshot)
        conclude(NULL, false);
    else
        reload.started(false);
    discard();
    if (reload.again && reload.status->snapshot)
        begin();
}

static void on_names_ready(void)
{
    if (reload.stopped || reload.is_upgrade || reload.config->pool_count == 1) {
        on_servers_checked();
    } else {
        state_restore(reload.config);
        aliases_prepare(reload.config, on_servers_checked);
    }
}

/* `config` is NULL if the file was refused. */
static void proceed(struct config *config)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic());
    reload.config = config;
    if (prepare()) {
        dns_prepare(reload.config, on_names_ready);
    } else {
        conclude(NULL, false);
        discard();
    }
}

static void begin(void)
{
    reload.is_forced = reload.next_is_forced;
    reload.again = reload.next_is_forced = false;
    reload.waiters = reload.next_waiters;
    reload.next_waiters = NULL;
    if (!reload.path) {
        char *cause = "nothing to reload: the servers come from the command line";
        log_warning("%s", cause);
        refuse(&reload.waiters, cause);
        return;
    }
    proceed(config_load(reload.path, &reload.report));
}

bool reload_from(const char *text, size_t length)
{
    if (reload.config || reload.stopped)
        return false;
    log_info("reload asked for by watch_file");
    proceed(config_parse(reload.path, text, length, &reload.report));
    return true;
}

void reload_start(struct config *first, const char *path, struct daemon_status *status,
                  bool is_upgrade, void (*started)(bool is_applied))
{
    reload.first = first;
    reload.path = path;
    reload.status = status;
    reload.started = started;
    reload.is_upgrade = is_upgrade;
    reload.config = config_retain(first);
    dns_prepare(reload.config, on_names_ready);
}

void reload_request(const struct reload_terms *terms, void *context)
{
    if (terms) {
        reload.next_is_forced |= terms->force;
        struct waiter *waiter = xmalloc(sizeof *waiter);
        *waiter = (struct waiter){terms->done, context, reload.next_waiters};
        reload.next_waiters = waiter;
    }
    if (reload.stopped)
        reload_stop(reload.stopped);
    else if (reload.config)
        reload.again = true;
    else
        begin();
}

bool reload_is_under_way(void)
{
    return reload.config != NULL;
}

void reload_stop(char *cause)
{
    reload.stopped = cause;
    refuse(&reload.waiters, cause);
    refuse(&reload.next_waiters, cause);
    discard();
}
