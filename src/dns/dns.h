/* Keeps every name in use fresh: points servers at their addresses, and feeds `discover`. */
#pragma once

#include <event2/event.h>

#include "placement/snapshot.h"
#include "protocol/codec.h"

/* `discovered` runs when the addresses of a `discover` name in use have changed. */
void dns_start(struct event_base *base, void (*discovered)(void));

/* The loop must make one more pass, to free the lookups that were under way. */
void dns_stop(void);

/*
 * Looks up the names of a configuration that is about to apply. `ready` runs from the loop once
 * those without an address have an answer, or after about a second.
 */
void dns_prepare(const struct config *config, void (*ready)(void));

/*
 * What a `discover` name has given so far, for the caller to free. A new name is looked up. An
 * answer from before `since` counts as none, and is asked for again, whatever `dns_refresh` is.
 */
struct discovery dns_discover(const struct discover *source, uint64_t since);

/* A layout of `config`, with what `discover` has found so far. */
struct layout *dns_build_layout(struct config *config);

/*
 * Gives the servers of `snapshot` their addresses, now and whenever those change, and forgets the
 * names that are out of use. Borrows `snapshot` until the next call.
 */
void dns_follow(const struct snapshot *snapshot);

/*
 * The addresses of every name, for an upgrade, so that no client waits for DNS. Lists may be
 * joined, and the first that has addresses for a name counts. Part of upgrade/upgrade_state.h's
 * format.
 */
void dns_pack(struct encoder *out);
void dns_unpack(struct decoder *in);
