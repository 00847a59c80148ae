#include "cluster/bell.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int descriptor = -1;
static _Atomic bool is_ringing;

int bell_open(void)
{
    descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (descriptor < 0) {
        perror("mcring: cannot join the group");
        _exit(EXIT_FAILURE);
    }
    return descriptor;
}

void bell_close(void)
{
    close(descriptor);
    descriptor = -1;
}

void bell_ring(void)
{
    if (descriptor >= 0 && !atomic_exchange(&is_ringing, true))
        eventfd_write(descriptor, 1);
}

void bell_silence(void)
{
    eventfd_read(descriptor, &(eventfd_t){0});
    is_ringing = false;
}
