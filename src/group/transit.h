/*
 * A member on its way through an upgrade. It keeps its name and its lease, so the others notice
 * nothing. These bytes are part of upgrade/upgrade_state.h's format.
 */
#pragma once

#include "protocol/codec.h"

/* Answers whoever waits for the group. */
void transit_begin(void);

/* After the workers have stopped. */
void transit_pack(struct encoder *out);

/* After group_start(), and before group_offer(). */
void transit_unpack_standing(struct decoder *in);
