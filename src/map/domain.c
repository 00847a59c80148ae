#include "map/domain.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct identity identity;

static int bell = -1;

int domains_open_bell(void)
{
    bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (bell < 0) {
        perror("mcring: cannot follow the map");
        _exit(EXIT_FAILURE);
    }
    return bell;
}

void domains_close_bell(void)
{
    close(bell);
    bell = -1;
}

void domains_ring_bell(void)
{
    eventfd_write(bell, 1);
}

void domains_silence_bell(void)
{
    eventfd_read(bell, &(eventfd_t){0});
}
