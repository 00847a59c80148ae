/* How servers and mirrors have done lately. The main thread reads their totals once a second. */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "admin/daemon_status.h"

void recent_start(struct event_base *base, const struct daemon_status *status);
void recent_stop(void);

/* For each new snapshot. A mirror with other servers or another share starts afresh. */
void recent_follow(const struct snapshot *snapshot);

enum degradation { NOT_DEGRADED, DEGRADED_FAILING, DEGRADED_SLOW };

struct diagnosis {
    enum degradation degradation;
    char symptom[128]; /* empty unless it is degraded */
};

/* A server that is not serving is never degraded. */
struct diagnosis recent_diagnose(const struct server *server);

/* Adds a mirror's `compared`, `hits` and `wait_seconds`. Those of the last minute are `recent`. */
void recent_put_comparison(json_t *object, const struct pool *mirror);
