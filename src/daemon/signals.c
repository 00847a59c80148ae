#include "daemon/signals.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"

#define LOG_LEVEL_ADVICE "to change how much is logged, set log_level and send SIGHUP"

/* Scripts written for twemproxy send these, and by default each kills or stops a process. */
static const struct {
    int number;
    const char *name;
    const char *advice;
} ignored[] = {
    {SIGUSR1, "SIGUSR1", "SIGHUP reloads, and SIGTERM stops"},
    {SIGTTIN, "SIGTTIN", LOG_LEVEL_ADVICE},
    {SIGTTOU, "SIGTTOU", LOG_LEVEL_ADVICE},
};

static sigset_t held;

void signals_hold(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file sizes is then one more write error */
    sigaddset(&held, SIGHUP);
    sigaddset(&held, SIGUSR2);
    for (size_t i = 0; i < ARRAY_LENGTH(ignored); i++)
        sigaddset(&held, ignored[i].number);
    pthread_sigmask(SIG_BLOCK, &held, NULL);
}

int signals_open(void)
{
    sigaddset(&held, SIGINT);
    sigaddset(&held, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &held, NULL);
    return signalfd(-1, &held, SFD_NONBLOCK | SFD_CLOEXEC);
}

enum signal_request signals_read(int descriptor)
{
    struct signalfd_siginfo received;
    if (read(descriptor, &received, sizeof received) != sizeof received)
        return SIGNAL_NONE;
    for (size_t i = 0; i < ARRAY_LENGTH(ignored); i++) {
        if (ignored[i].number == (int)received.ssi_signo) {
            log_warning("ignoring %s; %s", ignored[i].name, ignored[i].advice);
            return SIGNAL_NONE;
        }
    }
    bool is_upgrade = received.ssi_signo == SIGUSR2;
    if (!is_upgrade && received.ssi_signo != SIGHUP)
        return SIGNAL_STOP;
    log_info("%s asked for by %s from process %u of user %u", is_upgrade ? "upgrade" : "reload",
             is_upgrade ? "SIGUSR2" : "SIGHUP", received.ssi_pid, received.ssi_uid);
    return is_upgrade ? SIGNAL_UPGRADE : SIGNAL_RELOAD;
}
