/* The replies to `stats` and `stats settings`: the proxy's own figures, and then the servers'. */
#pragma once

#include <stdint.h>

/* Main thread, before the workers start. */
void statistics_init(unsigned worker_count);

/* Any thread. The number of clients that the proxy takes, as worked out by whoever accepts them. */
void statistics_set_max_clients(uint64_t count);

/* When `uptime` began. An upgrade sets it before statistics_init(). */
uint64_t statistics_started(void);
void statistics_set_started(uint64_t instant);
