/* Starts, signals and ends the process of each proxy. */
#pragma once

#include "arena.h"
#include "map/map.h"
#include "placement/snapshot.h"

enum daemon_state { DAEMON_GONE, DAEMON_STARTING, DAEMON_SERVING, DAEMON_STOPPING };

/* These run on a proxy's main thread. */
struct daemon_observer {
    void (*on_serving)(unsigned process);
    void (*on_map)(const struct map *map, const struct snapshot *snapshot); /* either is new */
    void (*on_gone)(unsigned process);
};

void daemon_start(unsigned process, struct bytes file, const struct daemon_observer *observer);
void daemon_reload(unsigned process, struct bytes file, bool force);

/* It drains, which takes a while, and fails the run if it leaves anything. */
void daemon_stop(unsigned process);

/* kill -9. */
void daemon_kill(unsigned process);

/* Has it look up its servers' names again. */
void daemon_resolve(unsigned process);

enum daemon_state daemon_state(unsigned process);
bool daemon_has_lease(unsigned process);

/* Call after each turn of one of its threads. Has any new lease checked. */
void daemon_review(unsigned process);

/* NULL, or a phrase for what it has yet to finish. Not on a proxy's thread. */
const char *daemon_unfinished(unsigned process);
