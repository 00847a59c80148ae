#include "daemon.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "disk.h"
#include "fake.h"
#include "globals.h"
#include "heap.h"
#include "leases.h"
#include "map/domain.h"
#include "program.h"
#include "server/lease.h"
#include "sockets.h"
#include "threads.h"

FAKE(gethostname);

static WORLD struct daemon daemons[PROXIES_MAX];

void daemon_start(unsigned process, struct bytes file, const struct daemon_observer *observer)
{
    process_enter(process);
    threads_kill();
    globals_reset_proxy();
    heap_open();
    daemons[process] = (struct daemon){
        .state = DAEMON_STARTING, .observer = observer, .file = file, .signals = eventfd(0, 0)};
    pthread_create(&(pthread_t){0}, NULL, program_of(process)->run, &daemons[process]);
}

void daemon_reload(unsigned process, struct bytes file, bool force)
{
    daemons[process].file = file;
    daemons[process].has_new_file = true;
    daemons[process].is_forced = force;
    eventfd_write(daemons[process].signals, 1);
}

void daemon_resolve(unsigned process)
{
    eventfd_write(daemons[process].signals, 1);
}

void daemon_stop(unsigned process)
{
    daemons[process].state = DAEMON_STOPPING;
    eventfd_write(daemons[process].signals, 1);
}

void daemon_kill(unsigned process)
{
    process_enter(process);
    threads_kill();
    sockets_close_all();
    disk_close_files(process);
    heap_disown();
    daemons[process].state = DAEMON_GONE;
    daemons[process].lease = NULL;
    daemons[process].observer->on_gone(process);
}

enum daemon_state daemon_state(unsigned process)
{
    return daemons[process].state;
}

bool daemon_has_lease(unsigned process)
{
    const struct lease *lease = daemons[process].lease;
    return lease && now() < lease->until[lease->term % 2];
}

void daemon_review(unsigned process)
{
    struct daemon *daemon = &daemons[process];
    uint64_t until = daemon->lease ? daemon->lease->until[daemon->lease->term % 2] : 0;
    if (until <= daemon->checked_until || until <= now())
        return;
    daemon->checked_until = until;
    leases_check(daemon->status.snapshot->parts[0].domain->map, until);
}

const char *daemon_unfinished(unsigned process)
{
    process_enter(process);
    return program_of(process)->find_unfinished(&daemons[process]);
}

int __wrap_gethostname(char *name, size_t size)
{
    snprintf(name, size, "p%u", process_current());
    return 0;
}
