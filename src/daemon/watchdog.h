/* Notices a thread that is stuck. While none is, it feeds systemd's watchdog. */
#pragma once

#include <event2/event.h>

#include "admin/daemon_status.h"

/* After workers_start(). Keeps `status->stuck` current. */
void watchdog_start(struct event_base *base, struct daemon_status *status);
void watchdog_stop(void);
