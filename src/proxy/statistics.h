/* The replies to `stats`, under memcached's names. */
#pragma once

#include "config/config.h"
#include "protocol/text.h"

/* libmemcached refuses major version 0, and meta clients want 1.6. */
#define MEMCACHED_VERSION "1.6.0"

enum { FLEET_STATISTICS_MAX = 64 };

struct fleet_totals {
    uint64_t sums[FLEET_STATISTICS_MAX];
};

/* Main thread, before the workers start. */
void statistics_init(unsigned worker_count);

/* Adds one server's reply. */
void statistics_add(struct fleet_totals *totals, struct span reply);

/* The caller frees the reply. */
char *statistics_general(const struct fleet_totals *totals);

/* The reply is good until this thread's next call. */
const char *statistics_settings(const struct config *config);

/* Any thread. The number of clients that the proxy takes, as worked out by whoever accepts them. */
void statistics_set_max_clients(uint64_t count);
