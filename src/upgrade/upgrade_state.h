/*
 * What passes from one program to the next in an upgrade. The next release must read this one's, so
 * any change to a part needs a new UPGRADE_STATE_VERSION.
 *
 * In every version, the environment has MCRING_UPGRADE="STATE PROGRAM": the descriptors of a memfd
 * and of the earlier program. A program that cannot take over runs that one again, and adds its
 * cause as MCRING_UPGRADE_FAILED. The memfd holds the version, each part as counted bytes
 * (protocol/codec.h), and a checksum. Instants are as in base/clock.h, whose clock exec() keeps.
 */
#pragma once

#include "protocol/codec.h"

/*
 * The descriptor of a memfd with rings that are built already (placement/rings.h). It is only a
 * cache, and may be missing. The child of the upgrade check gets it too.
 */
#define RINGS_VARIABLE "MCRING_UPGRADE_RINGS"

/* Version 1 is release 0.2.0's. It ends before PART_PROGRESS, and its journal is in format 1. */
enum { UPGRADE_STATE_VERSION = 2, UPGRADE_STATE_OLDEST_VERSION = 1 };

enum part {
    PART_PROCESS,      /* its path, workers, journal (state/format.h) and count of servers */
    PART_FILE,         /* the text that the new program is to apply */
    PART_RUNNING_FILE, /* the text that the earlier one goes back to */
    PART_SECRETS,      /* placement_pack_secrets() */
    PART_LISTENERS,    /* control/listeners.h */
    PART_NAMES,        /* dns/dns.h */
    PART_GROUP,        /* group_pack(); empty outside one */
    PART_FIGURES,      /* upgrade/figures.h */
    PART_CONNECTIONS,  /* upgrade/client_handoff.h */
    PART_PROGRESS,     /* upgrade/figures.h */
    PART_MISS_LOCKS,   /* client/misslocks.h */
    PART_RULES,        /* upgrade/rule_state.h */
    PART_COUNT,
};

/* Sets errno if it fails. */
bool upgrade_state_write(int file, const struct encoder parts[PART_COUNT]);

struct upgrade_state {
    struct span mapping;
    struct span parts[PART_COUNT];
};

/* NULL, or a static phrase that says why it cannot be read. */
const char *upgrade_state_open(struct upgrade_state *state, int file);
void upgrade_state_close(struct upgrade_state *state);

/* The descriptors that the environment names, and why the upgrade has failed, or NULL. */
struct exec_files {
    int state;
    int program;
    int rings; /* or -1 */
    char *failure;
};

/* Takes them out of the environment. False if this start is no upgrade. */
bool upgrade_find_files(struct exec_files *files);

/* Becomes the program at `path`. `cause` is NULL for the new one. Returns only with errno set. */
void upgrade_exec(struct exec_files files, const char *path, char **argv, const char *cause);

/* Becomes the earlier program again, or else ends the process. */
_Noreturn void upgrade_exec_earlier(struct exec_files files, const char *cause, char **argv);
