/* Tells the taps, the slow log and the debug log what clients do. For workers. */
#pragma once

#include "trace/meter.h"
#include "trace/sighting.h"

void witness_request(const struct passing *passing);

void witness_arrival(const struct peer *client, uint64_t login);
void witness_departure(const struct peer *client, const struct meter *meter, const char *cause);
