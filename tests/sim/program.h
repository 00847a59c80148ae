/*
 * The proxy's code, with a main thread in place of the real one. The simulator links one copy of it
 * for each process, so that each has static variables of its own: see build.am.
 */
#pragma once

#include "admin/daemon_status.h"
#include "daemon.h"

/* What the main thread shares with the simulator. */
struct daemon {
    enum daemon_state state;
    const struct daemon_observer *observer;
    struct bytes file;
    bool has_new_file;
    bool is_forced;
    int signals; /* an eventfd */
    struct event_base *base;
    struct event *signal_event;
    struct daemon_status status;
    const struct lease *lease;
    uint64_t checked_until; /* the end of the last lease that was checked */
    uint32_t map_id;        /* these two were last observed */
    uint64_t generation;
};

struct range {
    char *start;
    char *end;
};

/* All that the simulator can see of one copy. */
struct program {
    void *(*run)(void *daemon);
    const char *(*find_unfinished)(const struct daemon *daemon);
    struct range statics;
    struct range (*thread_locals)(void);
};

/* Defined in globals.c. */
const struct program *program_of(unsigned process);
