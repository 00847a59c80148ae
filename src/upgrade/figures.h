/* What the admin port and `stats` show, on its way through an upgrade. No worker may be running. */
#pragma once

#include "admin/daemon_status.h"
#include "upgrade/fields.h"

/* The counters, and each server's health. */
void figures_fields(struct fields f, struct daemon_status *status);

/* How servers, pools and mirrors have fared, what `stats` counts from, and the hand-overs. */
void progress_fields(struct fields f, const struct daemon_status *status);

/* Shows an upgrade as the last reload. `failure` is its cause, or NULL if it has succeeded. */
void figures_note_outcome(struct daemon_status *status, const char *failure);
