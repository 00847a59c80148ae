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

/* How many workers there must be, or 0 if the file decides. */
unsigned takeover_worker_count(void);

/* Before state_open() and listeners_prepare(). */
void takeover_descriptors(void);

/* After dns_start() and group_start(), and before the first configuration is applied. */
void takeover_state(void);

/*
 * These go just before workers_start(), just after it, and after listeners_serve(). The first two
 * give up if descriptors or memory would not suffice for the clients.
 */
void takeover_resume(struct daemon_status *status);
void takeover_commit(void);
void takeover_finish(void);

/* Goes back to the earlier program. Returns only if there is none to go back to. */
void takeover_give_up(const char *cause);
