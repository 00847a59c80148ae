/*
 * SIGUSR2: the process becomes the program that is now at its path, and keeps its id.
 *
 *   check      the new program tries the file, as a child; a refusal changes nothing
 *   prepare    TLS clients and admin requests finish, while plain clients are served
 *   hand off   the workers finish what is in flight, and pack their clients
 *   exec       with the sockets and the upgrade state; takeover.h goes on from there
 */
#pragma once

#include <event2/event.h>

#include "admin/daemon_status.h"

/* All is borrowed until upgrade_stop(). */
struct upgrade_setup {
    struct event_base *base;
    const char *program;
    char **argv;
    const char *path;           /* of the file, or NULL */
    const struct config *first; /* as it was at the start */
    struct daemon_status *status;
    struct event *signals; /* is taken off the loop once they are the next program's to read */
};

void upgrade_start(struct upgrade_setup setup);

/* Begins an upgrade, now or at upgrade_start(). One that fails logs its cause. */
void upgrade_request(void);

/* Cancels an upgrade that is being checked, and refuses later requests. */
void upgrade_stop(void);
