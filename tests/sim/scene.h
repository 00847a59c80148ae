/* What scripts are written with: see scripts.h. */
#pragma once

#include "aim.h"
#include "history.h"
#include "map/map.h"
#include "setup.h"

#define SHORT (100 * MILLISECOND)
#define LONG (2 * SECOND)
#define SLOW_COMMAND (3 * MILLISECOND)
#define SPREADING_TIME (2200 * MILLISECOND) /* of the news of a failed write: see errors.h */

struct script {
    const char *name;
    void (*play)(void);
    unsigned hazards;
    unsigned fewest_replicas;
    unsigned most_replicas;
    uint64_t timeout;  /* or 0 for any */
    uint64_t lease;    /* or 0 for that of all races */
    uint64_t handover; /* or 0 for any */
    size_t record_bytes;
    unsigned key_count; /* or 0 for a few */
    int fewest_servers;
    bool is_alone; /* there is one proxy, and not two */
    bool lacks_sweep;
    bool has_second_pool;
};

/* Each ends with an entry that has no name. */
extern const struct script scripts_of_changes[], scripts_of_copies[], scripts_of_failures[],
    scripts_of_outages[];

extern struct scene {
    struct moment caught; /* without its input */
    bool has_caught;
    uint64_t hold;
    unsigned slow_commands;
    enum map_stage awaited;
    uint64_t epoch;
} scene;

void run_leases(unsigned count);
void run_until(uint64_t instant);

/* These two leave the clients a moment to be answered. */
void read_everywhere(void);
void write_through(unsigned processes);

/* Until the first proxy gets there. */
void await_stage(enum map_stage stage);

/* A server that some key belongs on. */
unsigned any_home(void);

/* Runs until a server gets such a command, which then has to wait for `hold`. */
bool catch_command(unsigned kinds, unsigned skipped, uint64_t hold);

/* A bit for each proxy but the one whose command was caught. */
unsigned the_others(void);

/* Returns when it wakes. */
uint64_t freeze_sender(uint64_t duration);

/* All read before each of the sender's next commands, and so see what it would soon undo. */
void watch_sender_wake(uint64_t instant);

/* Whether some proxy goes by a later map than that of `scene.epoch`. */
bool has_next_map(void);

/*
 * One of the two proxies hears late of the next map. Meanwhile either or both write, and all read.
 */
void lag_behind_next_map(void);

/* Runs for so many leases, and fails if the proxy lacks its own at any time. */
void check_lease_is_kept(unsigned process, unsigned leases);
