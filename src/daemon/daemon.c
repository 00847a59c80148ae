#include "daemon/daemon.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "admin/recent.h"
#include "base/alloc.h"
#include "base/timer.h"
#include "control/activation.h"
#include "control/cpus.h"
#include "control/listeners.h"
#include "control/reload.h"
#include "control/snapshots.h"
#include "control/watch.h"
#include "daemon/process.h"
#include "daemon/signals.h"
#include "daemon/watchdog.h"
#include "dns/dns.h"
#include "group/group.h"
#include "map/maps.h"
#include "state/state.h"
#include "upgrade/takeover.h"
#include "upgrade/upgrade.h"
#include "worker/workers.h"

#define SHUTTING_DOWN "the proxy is shutting down"
#define NEWS_PATIENCE SECOND
#define DRAIN_POLL_INTERVAL (10 * MILLISECOND)

static struct {
    struct config *config; /* as it was at start */
    const char *path;
    char **argv;
    struct event_base *base;
    struct event *signals;
    struct daemon_status status;
    bool serving;
    bool is_refused; /* the file, for what its servers have shown */
    struct event *drain_poll;
    uint64_t drain_deadline;
    uint64_t drained_at; /* or 0 */
} self;

static bool open_listeners(struct config *config, const char *path)
{
    struct config_report report = {0};
    bool opened = listeners_prepare(
        config, &(struct source){.path = path ? path : "command line", .report = &report});
    if (!opened)
        log_error("%s", report.errors[0]);
    config_report_free(&report);
    return opened && listeners_cover_activated();
}

static void note_shared_cpus(unsigned workers)
{
    unsigned cpus = cpus_count();
    if (workers > cpus)
        log_info("%u workers share %u CPU%s, which is slower than `threads = %u'", workers, cpus,
                 cpus == 1 ? "" : "s", cpus);
}

static void start_serving(bool is_applied)
{
    if (!is_applied) {
        self.is_refused = true;
        event_base_loopbreak(self.base);
        return;
    }
    takeover_resume(&self.status);
    if (!workers_start(self.status.worker_count, self.status.snapshot)) {
        takeover_give_up("the new program cannot have its threads: lower `threads`, or raise the "
                         "limit on tasks or on memory");
        _exit(EXIT_FAILURE);
    }
    takeover_commit();
    self.serving = true;
    note_shared_cpus(self.status.worker_count);
    listeners_serve(self.base, &self.status, reload_request);
    takeover_finish();
    watchdog_start(self.base, &self.status);
    recent_start(self.base, &self.status);
    upgrade_start((struct upgrade_setup){.base = self.base,
                                         .program = takeover_program(),
                                         .argv = self.argv,
                                         .path = self.path,
                                         .first = self.config,
                                         .status = &self.status,
                                         .signals = self.signals});
    event_add(self.signals, NULL);
    sd_notify(0, "READY=1");
}

static void stop_serving(void)
{
    watchdog_stop();
    recent_stop();
    listeners_stop_admin();
    group_stop(); /* it runs the loop, which may still hand the workers a snapshot */
    workers_stop();
    state_close();
    log_info("stopped");
}

static void on_drain_poll(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    if (!self.drained_at) {
        bool is_drained = workers_drained();
        if (!is_drained && clock_refresh() < self.drain_deadline) {
            timer_set(self.drain_poll, DRAIN_POLL_INTERVAL);
            return;
        }
        if (!is_drained)
            log_warning("drain_timeout has passed: closing the remaining clients");
        /* The last requests may have left news that the servers have to get: see map/relay.h. */
        self.drained_at = clock_refresh();
        leases_wake();
    }
    if (clock_refresh() < self.drained_at + NEWS_PATIENCE && maps_may_have_news(self.drained_at)) {
        timer_set(self.drain_poll, DRAIN_POLL_INTERVAL);
        return;
    }
    event_base_loopbreak(self.base);
}

static void drain(void)
{
    self.status.draining = true;
    sd_notify(0, "STOPPING=1");
    upgrade_stop();
    reload_stop(SHUTTING_DOWN);
    workers_drain();
    log_info("draining; a second signal exits at once");
    self.drain_deadline = clock_refresh() + self.status.snapshot->layout->config->drain_timeout;
    timer_set(self.drain_poll, 0);
}

static void on_signal(evutil_socket_t fd, short events, void *context)
{
    (void)events, (void)context;
    switch (signals_read(fd)) {
    case SIGNAL_NONE:
        break;
    case SIGNAL_RELOAD:
        reload_request(NULL, NULL);
        break;
    case SIGNAL_UPGRADE:
        upgrade_request();
        break;
    case SIGNAL_STOP:
        if (self.serving && !self.status.draining)
            drain();
        else
            event_base_loopbreak(self.base);
        break;
    }
}

static bool run_loop(int signal_fd)
{
    struct event_base *base = self.base = allocated(event_base_new());
    self.signals = allocated(event_new(base, signal_fd, EV_READ | EV_PERSIST, on_signal, NULL));
    self.drain_poll = allocated(evtimer_new(base, on_drain_poll, NULL));
    dns_start(base, snapshots_rediscover);
    snapshots_start(base, &self.status, self.config);
    takeover_state();
    if (group_is_on() && !takeover_is_under_way())
        group_await_agreement();

    watch_start(base, self.path, reload_from);
    if (!takeover_is_under_way()) /* else they wait until there are workers to drain the clients */
        event_add(self.signals, NULL);
    reload_start(self.config, self.path, &self.status, takeover_is_under_way(), start_serving);
    bool ran = event_base_dispatch(base) == 0 && !self.is_refused;

    watch_stop();
    reload_stop(SHUTTING_DOWN);
    if (self.serving)
        stop_serving();
    group_stop();
    dns_stop();
    snapshots_stop();
    event_free(self.drain_poll);
    event_free(self.signals);
    event_base_loop(base, EVLOOP_NONBLOCK);
    event_base_free(base);
    return ran;
}

static void clean_up(struct config *config)
{
    state_release();
    listeners_close();
    if (config->pid_file)
        process_remove_pid_file(config->pid_file);
    free(self.status.reloads.last_message);
    free(self.status.reloads.last_warnings);
    config_release(config);
}

int daemon_run(struct config *config, const char *path, char **argv)
{
    process_raise_descriptor_limit();
    process_tune_allocator();
    bool has_sockets = activation_start();
    int signal_fd = signals_open();
    if (signal_fd < 0)
        log_error("cannot receive signals: %s", strerror(errno));
    takeover_descriptors();
    self.config = config;
    self.path = path;
    self.argv = argv;
    self.status.started_at = time(NULL);
    self.status.worker_count = takeover_worker_count(config);
    servers_set_lane_count(self.status.worker_count + 1);

    /*
     * Listen before writing the pid file: a second proxy that finds the port taken must not
     * overwrite the first one's.
     */
    bool ran = signal_fd >= 0 && has_sockets &&
               (!config->state_dir || state_open(config->state_dir, process_boot())) &&
               open_listeners(config, path) &&
               (!config->pid_file || takeover_is_under_way() ||
                process_write_pid_file(config->pid_file)) &&
               run_loop(signal_fd);
    takeover_give_up("the new program cannot start, for the cause above");
    clean_up(config);
    return ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
