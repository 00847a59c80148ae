/* The answer to POST /reload, which waits until the change is in force. */
#pragma once

#include "admin/daemon_status.h"
#include "admin/gate.h"
#include "config/report.h"
#include "plan/plan.h"

struct outcome;

/* Holds the request. outcome_report() must follow. */
struct outcome *outcome_new(struct gate *gate, struct evhttp_request *request,
                            const struct daemon_status *status);

/* A reload_callback whose context is a `struct outcome`. */
void outcome_report(const struct plan *plan, const struct config_report *report, void *context);

/* After pending_abandon(). Frees those that wait for the maps, and whose port has closed. */
void outcomes_collect(void);
