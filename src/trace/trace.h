/* Tells the taps, the slow log and the debug log what clients do. For workers. */
#pragma once

#include "trace/meter.h"
#include "trace/trace_record.h"

void trace_note_request(const struct ended_request *ended);

void trace_note_arrival(const struct peer *client, uint64_t login);
void trace_note_departure(const struct peer *client, const struct meter *meter, const char *cause);
