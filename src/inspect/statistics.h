/* The replies to `stats` and `stats settings`: the proxy's own figures, and then the servers'. */
#pragma once

#include <stdint.h>

struct counters;

/* When `uptime` began. An upgrade sets it before statistics_init(). */
extern uint64_t statistics_started;

/* Main thread, before the workers start. */
void statistics_init(void);

/* For an upgrade, while no worker serves: the counts at that space's last `stats reset`. */
struct counters *statistics_baseline(uint32_t space);
