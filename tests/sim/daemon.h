/* The main thread of each member of a group. It stands in for control/daemon.c and reload.c. */
#pragma once

#include "arena.h"
#include "base/clock.h"
#include "cluster/layout.h"

#define DRAIN_TIMEOUT (3 * SECOND)

enum daemon_state { DAEMON_GONE, DAEMON_STARTING, DAEMON_SERVING, DAEMON_STOPPING };

/* These run on a member's main thread. */
struct daemon_observer {
    void (*on_serving)(unsigned process);
    void (*on_step)(void); /* the first member has taken a step of a change */
    void (*on_switch)(const struct layout *layout); /* the first member has taken new owners */
};

void daemon_start(unsigned process, struct bytes file, const struct daemon_observer *observer);
void daemon_reload(unsigned process, struct bytes file);

/* It drains and says goodbye, which takes a while, and fails the run if it leaves anything. */
void daemon_stop(unsigned process);

/* kill -9. */
void daemon_kill(unsigned process);

enum daemon_state daemon_state(unsigned process);

/* That it routes by, while it serves. */
const struct layout *daemon_layout(unsigned process);

/* The step of the agreement at which it has nothing left to do, or -1. */
long long daemon_resting_step(unsigned process);
