#include "upgrade/takeover.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "client/misslocks.h"
#include "control/cpus.h"
#include "control/listeners.h"
#include "dns/dns.h"
#include "group/group.h"
#include "placement/rings.h"
#include "state/state.h"
#include "upgrade/capacity.h"
#include "upgrade/client_handoff.h"
#include "upgrade/figures.h"
#include "upgrade/rule_state.h"
#include "upgrade/upgrade_state.h"
#include "worker/workers.h"

enum { PATIENCE_SECONDS = 10 };
#define UNREADABLE "the new program cannot read the state"

static const int fatal_signals[] = {SIGALRM, SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};

static struct {
    bool under_way;
    char **argv;
    struct exec_files files;
    struct upgrade_state state;
    char *program;         /* outlasts the takeover */
    unsigned worker_count; /* this and the next are the earlier program's */
    size_t server_count;
    int journal;
    struct sigaction former_actions[ARRAY_LENGTH(fatal_signals)];
} takeover;

static struct decoder part(enum part which)
{
    return (struct decoder){.rest = takeover.state.parts[which]};
}

void takeover_give_up(const char *cause)
{
    if (!takeover.under_way || takeover.files.failure)
        return;
    alarm(0);
    upgrade_exec_earlier(takeover.files, cause, takeover.argv);
}

static void on_fatal_signal(int number)
{
    const char *cause = "the new program has crashed";
    if (number == SIGALRM)
        cause = "the new program has not come to serve in time";
    else if (number == SIGABRT && errno == ENOMEM)
        cause = "the new program has run out of memory";
    takeover_give_up(
        cause); /* NOLINT(bugprone-signal-handler): it only formats, and calls exec() */
}

/* libevent exits when it cannot have a descriptor. */
static void on_exit_call(void)
{
    takeover_give_up("the new program cannot start, for the cause above");
}

static void catch_fatal_signals(void)
{
    atexit(on_exit_call);
    /* exec() keeps the mask, so the signal must not be blocked in its handler. */
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_NODEFER};
    for (size_t i = 0; i < ARRAY_LENGTH(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &takeover.former_actions[i]);
    alarm(PATIENCE_SECONDS);
}

void takeover_begin(char **argv)
{
    takeover.argv = argv;
    takeover.under_way = upgrade_find_files(&takeover.files);
    if (!takeover.under_way)
        return;
    if (!takeover.files.failure)
        catch_fatal_signals();
    rings_load(takeover.files.rings);
    const char *problem = upgrade_state_open(&takeover.state, takeover.files.state);
    if (problem) {
        takeover_give_up(problem);
        log_error("upgrade failed, and the proxy ends: %s", problem);
        _exit(EXIT_FAILURE);
    }
    struct decoder in = part(PART_PROCESS);
    takeover.program = decode_text(&in);
    takeover.worker_count = (unsigned)decode_at_most(&in, THREADS_MAX);
    takeover.journal = (int)decode_at_most(&in, INT32_MAX);
    takeover.server_count = in.rest.length > 0 ? decode_number(&in) : 0; /* not in version 1 */
    if (takeover.files.failure) /* it was run by its descriptor, whose number is its name now */
        prctl(PR_SET_NAME, basename(takeover_program()));
}

bool takeover_is_under_way(void)
{
    return takeover.under_way;
}

const char *takeover_program(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives it as a number */
    return takeover.program ? takeover.program : (const char *)getauxval(AT_EXECFN);
}

struct span takeover_file(void)
{
    return takeover.state.parts[takeover.files.failure ? PART_RUNNING_FILE : PART_FILE];
}

unsigned takeover_worker_count(const struct config *config)
{
    return takeover.files.failure ? takeover.worker_count : cpus_choose_workers(config->threads);
}

void takeover_descriptors(void)
{
    if (!takeover.under_way)
        return;
    state_import(takeover.journal);
    struct decoder in = part(PART_LISTENERS);
    if (listeners_unpack(&in))
        return;
    takeover_give_up("the new program cannot take the listening sockets");
    log_error("upgrade failed, and the proxy ends: the listening sockets are lost");
    _exit(EXIT_FAILURE);
}

void takeover_state(void)
{
    if (!takeover.under_way)
        return;
    struct span secrets = takeover.state.parts[PART_SECRETS];
    for (size_t at = 0; at + HASH_SECRET_SIZE <= secrets.length; at += HASH_SECRET_SIZE)
        placement_remember_secret((const uint8_t *)secrets.start + at);
    struct decoder names = part(PART_NAMES);
    dns_unpack(&names);
    struct decoder group = part(PART_GROUP);
    if (group_is_on())
        group_unpack(&group);
    struct decoder locks = part(PART_MISS_LOCKS);
    if (locks.rest.length > 0) /* not in version 1 */
        misslocks_unpack(&locks);
    if (names.failed || group.failed || locks.failed)
        takeover_give_up(UNREADABLE);
}

/* Frees `lack`, which may be NULL. */
static void give_up_over(char *lack)
{
    if (lack)
        takeover_give_up(lack);
    free(lack);
}

void takeover_resume(struct daemon_status *status)
{
    if (!takeover.under_way)
        return;
    struct decoder figures = part(PART_FIGURES);
    figures_fields((struct fields){.in = &figures}, status);
    struct decoder progress = part(PART_PROGRESS);
    if (progress.rest.length > 0) /* not in version 1 */
        progress_fields((struct fields){.in = &progress}, status);
    figures_note_outcome(status, takeover.files.failure);
    if (figures.failed || progress.failed || state_import_has_failed())
        takeover_give_up(UNREADABLE);
    if (state_import_has_failed())
        log_error("some records are lost, as in a restart without state_dir");
    size_t clients = client_handoff_count(takeover.state.parts[PART_CONNECTIONS]);
    size_t servers = status->snapshot->server_count;
    give_up_over(capacity_check_descriptors(
        (struct load){clients, takeover.server_count ? takeover.server_count : servers,
                      takeover.worker_count},
        (struct load){clients, servers, status->worker_count}));
}

void takeover_commit(void)
{
    if (!takeover.under_way)
        return;
    struct decoder rules = part(PART_RULES);
    if (rules.rest.length > 0) /* not in version 1 */
        rule_state_fields((struct fields){.in = &rules}, NULL);
    if (rules.failed)
        takeover_give_up(UNREADABLE);
    if (takeover.files.failure)
        return;
    workers_await_all(); /* each thread has its stack and its heap by then */
    give_up_over(
        capacity_check_memory(client_handoff_weigh(takeover.state.parts[PART_CONNECTIONS])));
    alarm(0);
    for (size_t i = 0; i < ARRAY_LENGTH(fatal_signals); i++)
        sigaction(fatal_signals[i], &takeover.former_actions[i], NULL);
}

void takeover_finish(void)
{
    if (!takeover.under_way)
        return;
    size_t count = client_handoff_count(takeover.state.parts[PART_CONNECTIONS]);
    client_handoff_unpack(takeover.state.parts[PART_CONNECTIONS]);
    listeners_close_inherited();
    if (takeover.files.failure)
        log_error("upgrade failed: %s. The earlier program goes on", takeover.files.failure);
    else
        log_info("upgraded to mcring " PACKAGE_VERSION ", with %zu client%s", count,
                 count == 1 ? "" : "s");
    upgrade_state_close(&takeover.state);
    rings_let_go();
    close(takeover.files.rings);
    close(takeover.journal);
    close(takeover.files.state);
    close(takeover.files.program);
    free(takeover.files.failure);
    takeover.files.failure = NULL;
    takeover.under_way = false;
}
