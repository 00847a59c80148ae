/* The counters, and the health of each server, on their way through an upgrade. */
#pragma once

#include "admin/daemon_status.h"
#include "protocol/codec.h"

/* After the workers have stopped. */
void figures_pack(struct encoder *out, const struct daemon_status *status);

/* Once the servers exist, and before the workers start. */
void figures_unpack(struct decoder *in, struct daemon_status *status);
