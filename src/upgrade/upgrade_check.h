/*
 * Before an upgrade, the new program runs as a child, with the same arguments and
 * `--rehearse-upgrade=VERSION`. It loads the file, resolves its names and builds its rings. If it
 * can read an upgrade state of that version, it says so on its standard output.
 * MCRING_UPGRADE_LOAD="CLIENTS SERVERS WORKERS" tells it what the running program serves.
 */
#pragma once

#include <event2/event.h>

#include "config/config.h"
#include "protocol/codec.h"
#include "upgrade/capacity.h"

#define UPGRADE_CHECK_OPTION "rehearse-upgrade"

/* `refusal` is NULL if the program can take over. `names` are for dns_unpack(). Both are lent. */
typedef void upgrade_check_callback(const char *refusal, struct span names);

/* `running` has the settings that only a restart changes. `done` may run before this returns. */
void upgrade_check_start(struct event_base *base, const char *program, char **argv,
                         const struct config *running, struct load load, int rings,
                         upgrade_check_callback *done);

/* Ends the child, if there is one, without a callback. */
void upgrade_check_cancel(void);

/* The name of a setting that `next` changes, and that an upgrade cannot; or NULL. */
const char *upgrade_check_needs_restart(const struct config *running, const struct config *next);

/* What the child does. Returns whether it has offered to take over. */
bool upgrade_check_perform(const char *version, struct config *config);
