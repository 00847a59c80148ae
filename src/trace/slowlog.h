/* The latest slow requests of all workers. */
#pragma once

#include "base/clock.h"
#include "trace/trace_record.h"

#define SLOW_DURATION (10 * MILLISECOND)
enum { SLOWLOG_LENGTH = 128 };

/* Main thread, before the workers start and after they have ended. */
void slowlog_start(void);
void slowlog_stop(void);

/* Takes a routed request if it was slow. Of a burst it keeps only a few, and the slowest. */
void slowlog_offer(const struct ended_request *ended);

/* Any thread. Fills `latest`, newest first, and returns how many there are. */
size_t slowlog_read(struct trace_record latest[SLOWLOG_LENGTH]);
