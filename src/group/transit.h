/*
 * A member on its way through an upgrade. It keeps its name and its lease, so the others notice
 * nothing. These bytes are part of control/parcel.h's format.
 */
#pragma once

#include "protocol/codec.h"

/* Whether the next program could route as this one does. */
bool transit_is_possible(void);

/* Keeps that so, and answers whoever waits for the group. */
void transit_begin(void);

/* After the workers have stopped. */
void transit_pack(struct encoder *out);

/* The first half is for before group_offer(), and the second for before the workers start. */
void transit_unpack_standing(struct decoder *in);
void transit_unpack_debts(struct decoder *in);
