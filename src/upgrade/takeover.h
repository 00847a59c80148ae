/*
 * The start that follows an upgrade. Until listeners_serve(), nothing that was inherited is changed
 * or closed, so the earlier program can still have it all back, even after a crash or ten seconds
 * without an end. In any other start, these do nothing.
 */
#pragma once

#include "admin/daemon_status.h"
#include "protocol/text.h"

/* Opens the upgrade state, if there is one. Borrows `argv`. */
void takeover_begin(char **argv);
bool takeover_is_under_way(void);

/* In any start: the path that the process was first started from. */
const char *takeover_program(void);

/* The text to apply in place of the file's. */
struct span takeover_file(void);

/* In any start: as `config` says, unless the earlier program is back, which keeps its number. */
unsigned takeover_worker_count(const struct config *config);

/* Before state_open() and listeners_prepare(): takes the journal and the listening sockets. */
void takeover_descriptors(void);

/* After dns_start() and group_start(): restores the secrets, the names and the group. */
void takeover_state(void);

/* Before workers_start(): restores the figures. Gives up if descriptors would not suffice. */
void takeover_resume(struct daemon_status *status);

/* After workers_start(): gives up if memory would not suffice. Else there is no way back. */
void takeover_commit(void);

/* After listeners_serve(): gives the workers their clients. */
void takeover_finish(void);

/* Goes back to the earlier program. Returns only if there is none to go back to. */
void takeover_give_up(const char *cause);
