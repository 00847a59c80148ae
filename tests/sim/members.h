/* What befalls the members of a group, and their etcd. One of them serves at all times. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cluster/layout.h"

/* Returns once they all serve. `on_switch` is told of each placement that the group takes. */
void members_start(void (*on_switch)(const struct layout *layout));

/* Gives the file of `setup` to one of them at once, and perhaps to others, each in its own time. */
void members_reload(void);

/* Signals them all with the files that they have, and starts the rest with the very first file. */
void members_rouse_old_files(void);

/* Starts, stops or kills that one. */
void members_come_or_go(unsigned process);

/* Cuts one off from etcd, or all, or wipes it. Returns how long that lasts. */
uint64_t members_trouble_etcd(void);

/* Whether each that serves has that many `vnodes` in its first pool. */
bool members_all_route_by(unsigned vnodes);

/* Runs until they have no change under way and no records. Fails the run unless they then agree. */
void members_await_rest(void);

/* Stops them in good order. */
void members_stop(void);
