#include "map/domain.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct identity identity;

static int news_fd = -1;

int domains_open_eventfd(void)
{
    news_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (news_fd < 0) {
        perror("mcring: cannot follow the map");
        _exit(EXIT_FAILURE);
    }
    return news_fd;
}

void domains_close_eventfd(void)
{
    close(news_fd);
    news_fd = -1;
}

void domains_notify(void)
{
    eventfd_write(news_fd, 1);
}

void domains_clear_eventfd(void)
{
    eventfd_read(news_fd, &(eventfd_t){0});
}
