/* The counters, and the health of each server, on their way through an upgrade. */
#pragma once

#include "admin/daemon_status.h"
#include "protocol/codec.h"

/* After the workers have stopped. */
void figures_pack(struct encoder *out, const struct daemon_status *status);

/* Once the servers exist, and before the workers start. */
void figures_unpack(struct decoder *in, struct daemon_status *status);

/*
 * The same for what the status says of troubles and hand-overs. `failure` is why the upgrade has
 * failed, or NULL.
 */
void figures_pack_standing(struct encoder *out, const struct daemon_status *status);
void figures_unpack_standing(struct decoder *in, struct daemon_status *status, const char *failure);

/* Shows it until the next reload or upgrade, as a failed reload is shown. */
void figures_note_failure(struct daemon_status *status, const char *cause);
