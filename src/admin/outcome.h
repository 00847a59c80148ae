/* The answer to POST /reload. */
#pragma once

#include "config/report.h"
#include "plan/plan.h"

/* A reload_callback whose context is a `struct pending`. In a group, it awaits the group too. */
void outcome_report(const struct plan *plan, const struct config_report *report, void *pending);
