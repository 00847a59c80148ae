/* The replies to `stats` and `stats settings`: the proxy's own figures, and then the servers'. */
#pragma once

#include <stdint.h>

/* When `uptime` began. An upgrade sets it before statistics_init(). */
extern uint64_t statistics_started;

/* Main thread, before the workers start. */
void statistics_init(void);
