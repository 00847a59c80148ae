/*
 * Before an upgrade, the new program runs as a child, with the same arguments and
 * `--rehearse-upgrade=VERSION`. It loads the file and resolves its names, and touches nothing. If
 * it can take over from a parcel of that version, it reports on its standard output.
 * MCRING_UPGRADE_LOAD="CLIENTS SERVERS WORKERS" tells it what the running program serves.
 */
#pragma once

#include <event2/event.h>

#include "config/config.h"
#include "protocol/codec.h"
#include "upgrade/capacity.h"

#define REHEARSAL_OPTION "rehearse-upgrade"

/* `refusal` is NULL if the program can take over. `names` are for dns_unpack(). Both are lent. */
typedef void rehearsal_callback(const char *refusal, struct span names);

/* `running` has the settings that only a restart changes. `done` may run before this returns. */
void rehearsal_start(struct event_base *base, const char *program, char **argv,
                     const struct config *running, struct load load, rehearsal_callback *done);

/* Ends the child, if there is one, without a callback. */
void rehearsal_cancel(void);

/* The child's part. Returns whether it has reported. */
bool rehearsal_perform(const char *version, const struct config *config);
