#include "daemon/signals.h"

#include <signal.h>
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

static sigset_t held_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGUSR2);
    for (size_t i = 0; i < ARRAY_LENGTH(ignored); i++)
        sigaddset(&signals, ignored[i].number);
    return signals;
}

void signals_hold(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file sizes is then one more write error */
    sigset_t signals = held_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

int signals_open(void)
{
    sigset_t signals = held_signals();
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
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
    if (received.ssi_signo == SIGUSR2) {
        log_info("upgrade asked for by SIGUSR2 from process %u of user %u", received.ssi_pid,
                 received.ssi_uid);
        return SIGNAL_UPGRADE;
    }
    if (received.ssi_signo != SIGHUP)
        return SIGNAL_STOP;
    log_info("reload asked for by SIGHUP from process %u of user %u", received.ssi_pid,
             received.ssi_uid);
    return SIGNAL_RELOAD;
}
