#include "upgrade/upgrade_check.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "control/cpus.h"
#include "dns/dns.h"
#include "placement/rings.h"
#include "upgrade/upgrade_state.h"

#define CONSENT "mcring can take over"
#define LOAD_VARIABLE "MCRING_UPGRADE_LOAD"
#define POLL_INTERVAL (5 * MILLISECOND)
enum { PATIENCE_SECONDS = 10, COMPLAINT_MAX = 1000, REPORT_MAX = 16 << 20 };

/* The settings that only a restart changes. */
static const char *const fixed_names[] = {"`state_dir`", "`pid_file`", "`etcd` or `group`"};

static struct {
    pid_t child; /* or 0 */
    int report;
    int complaint;
    struct event *poll;
    uint64_t deadline;
    const char *program;
    const struct config *running;
    upgrade_check_callback *done;
    bool has_names; /* the child's */
} check;

static const char *fixed_value(const struct config *config, size_t index)
{
    const char *group = config->etcd_count ? config->group : NULL;
    const char *value = (const char *[]){config->state_dir, config->pid_file, group}[index];
    return value ? value : "";
}

const char *upgrade_check_needs_restart(const struct config *running, const struct config *next)
{
    for (size_t i = 0; i < ARRAY_LENGTH(fixed_names); i++)
        if (strcmp(fixed_value(running, i), fixed_value(next, i)) != 0)
            return fixed_names[i];
    return NULL;
}

static struct encoder read_back(int file, size_t most)
{
    struct encoder text = {0};
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    size = size < most ? size : most;
    ssize_t length = pread(file, encode_room(&text, size + 1), size, 0);
    text.length = length > 0 ? (size_t)length : 0;
    return text;
}

static char *explain_exit(int status)
{
    struct encoder said = read_back(check.complaint, COMPLAINT_MAX);
    while (said.length > 0 && said.bytes[said.length - 1] == '\n')
        said.length--;
    const char *program = check.program;
    char *cause;
    if (WIFSIGNALED(status))
        cause = xasprintf("%s dies: %s", program, strsignal(WTERMSIG(status)));
    else if (said.length > 0)
        cause = xasprintf("%s refuses: %.*s", program, (int)said.length, said.bytes);
    else
        cause = xasprintf("%s exits with status %d, and does not offer to take over", program,
                          WEXITSTATUS(status));
    encoder_free(&said);
    return cause;
}

static char *find_refusal(int status, struct decoder *report)
{
    if (status != 0 || !span_is(decode_bytes(report), CONSENT))
        return explain_exit(status);
    for (size_t i = 0; i < ARRAY_LENGTH(fixed_names); i++)
        if (!span_is(decode_bytes(report), fixed_value(check.running, i)))
            return xasprintf("the change to %s needs a restart", fixed_names[i]);
    return NULL;
}

void upgrade_check_cancel(void)
{
    if (!check.poll)
        return;
    if (check.child) {
        kill(-check.child, SIGKILL);
        waitpid(check.child, NULL, 0);
    }
    check.child = 0;
    close(check.report);
    close(check.complaint);
    event_free(check.poll);
    check.poll = NULL;
}

/* Frees `refusal`. */
static void conclude(char *refusal, struct span names)
{
    upgrade_check_cancel();
    check.done(refusal, names);
    free(refusal);
}

static void on_poll(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    int status = 0;
    if (waitpid(check.child, &status, WNOHANG) != 0) {
        check.child = 0;
        struct encoder report = read_back(check.report, REPORT_MAX);
        struct decoder in = {.rest = encoder_span(&report)};
        char *refusal = find_refusal(status, &in);
        conclude(refusal, in.rest);
        encoder_free(&report);
    } else if (clock_refresh() >= check.deadline) {
        conclude(xasprintf("%s has not answered in %d s", check.program, PATIENCE_SECONDS),
                 (struct span){0});
    } else {
        timer_set(check.poll, POLL_INTERVAL);
    }
}

/* A new list, of these two and then `rest`. */
static char **prepend(char *first, char *second, char *const *rest)
{
    size_t count = 0;
    while (rest[count])
        count++;
    char **list = xcalloc(count + 3, sizeof *list);
    list[0] = first;
    list[1] = second;
    memcpy(list + 2, rest, count * sizeof *rest);
    return list;
}

/* Returns an errno, or 0. The child leads a process group, so that a script ends whole. */
static int spawn(char **argv, struct load load, int rings)
{
    char option[64], load_setting[128], rings_setting[64];
    snprintf(option, sizeof option, "--" UPGRADE_CHECK_OPTION "=%d", UPGRADE_STATE_VERSION);
    snprintf(load_setting, sizeof load_setting, LOAD_VARIABLE "=%zu %zu %u", load.clients,
             load.servers, load.workers);
    snprintf(rings_setting, sizeof rings_setting, RINGS_VARIABLE "=%d", rings);
    char **arguments = prepend(argv[0], option, argv + 1);
    char **environment =
        prepend(load_setting, rings_setting, environ); /* setenv() is not thread-safe */

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, check.report, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, check.complaint, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t child;
    int error = posix_spawn(&child, check.program, &actions, &attributes, arguments, environment);
    check.child = error ? 0 : child;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free(arguments);
    free(environment);
    return error;
}

void upgrade_check_start(struct event_base *base, const char *program, char **argv,
                         const struct config *running, struct load load, int rings,
                         upgrade_check_callback *done)
{
    check.program = program;
    check.running = running;
    check.done = done;
    check.deadline = clock_refresh() + PATIENCE_SECONDS * SECOND;
    check.poll = allocated(evtimer_new(base, on_poll, NULL));
    check.report = memfd_create("mcring-report", MFD_CLOEXEC);
    check.complaint = memfd_create("mcring-complaint", MFD_CLOEXEC);
    int error = check.report < 0 || check.complaint < 0 ? errno : spawn(argv, load, rings);
    if (error)
        conclude(xasprintf("cannot run %s: %s", program, strerror(error)), (struct span){0});
    else
        timer_set(check.poll, POLL_INTERVAL);
}

static void on_names_ready(void)
{
    check.has_names = true;
}

/* The file may have been edited, and its rings are not to be built while clients wait. */
static void add_rings(struct config *config)
{
    const char *number = getenv(RINGS_VARIABLE);
    int file = number ? (int)strtol(number, NULL, 10) : -1;
    if (file < 0)
        return;
    rings_load(file);
    struct layout *layout = dns_build_layout(config);
    rings_save(file);
    layout_release(layout);
}

static void resolve_names(struct encoder *out, struct config *config)
{
    struct event_base *base = allocated(event_base_new());
    dns_start(base, NULL);
    dns_prepare(config, on_names_ready);
    while (!check.has_names)
        event_base_loop(base, EVLOOP_ONCE);
    dns_pack(out);
    add_rings(config);
    dns_stop();
    event_base_loop(base, EVLOOP_NONBLOCK);
    event_base_free(base);
}

static bool report(struct config *config)
{
    struct encoder out = {0};
    encode_text(&out, CONSENT);
    for (size_t i = 0; i < ARRAY_LENGTH(fixed_names); i++)
        encode_text(&out, fixed_value(config, i));
    resolve_names(&out, config);
    bool written = fwrite(out.bytes, out.length, 1, stdout) == 1;
    encoder_free(&out);
    return written;
}

/* The takeover checks again, with its exact servers. But by then TLS clients have been closed. */
static bool has_descriptors(const struct config *config)
{
    char *text = getenv(LOAD_VARIABLE);
    if (!text)
        return true;
    struct load running;
    running.clients = strtoul(text, &text, 10);
    running.servers = strtoul(text, &text, 10);
    running.workers = (unsigned)strtoul(text, NULL, 10);
    struct load next = {running.clients, running.servers, cpus_choose_workers(config->threads)};
    char *lack = capacity_check_descriptors(running, next);
    if (lack)
        fprintf(stderr, "%s\n", lack);
    bool suffice = !lack;
    free(lack);
    return suffice;
}

bool upgrade_check_perform(const char *version, struct config *config)
{
    long number = strtol(version, NULL, 10);
    if (number < UPGRADE_STATE_OLDEST_VERSION || number > UPGRADE_STATE_VERSION) {
        fprintf(stderr, "mcring " PACKAGE_VERSION " reads state of versions %d to %d, and not %s\n",
                UPGRADE_STATE_OLDEST_VERSION, UPGRADE_STATE_VERSION, version);
        return false;
    }
    return has_descriptors(config) && report(config);
}
