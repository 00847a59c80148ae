/*
 * What the group's leader does for all members: it counts them, follows `discover`, and forces a
 * change that waits only for proxies which etcd does not list.
 */
#pragma once

#include "group/host.h"
#include "group/keys.h"

/* Call often. Takes the lead if nobody has it. */
void leadership_tick(const struct group_host *host);

/* The proxies that the maps wait for. */
struct group_waits leadership_find_waits(const struct snapshot *snapshot);
