/* Simulated time. Nothing happens but by an alarm, and the clock jumps from one to the next. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/clock.h"

#define NEVER (UINT64_MAX / 2) /* leaves room to add to it */
#define RUN_START (1000 * SECOND)

struct alarm {
    void (*ring)(void *context);
    void *context;
    uint64_t at; /* or 0 while it is not set */
    TAILQ_ENTRY(alarm) entry;
};

void scheduler_start(void);

uint64_t now(void);
int64_t unix_time_at(uint64_t instant);

/* Seconds into the run, for people. */
double seconds_at(uint64_t instant);

/* Leaves an alarm alone that will ring sooner. */
void alarm_set(struct alarm *alarm, uint64_t delay);
void alarm_clear(struct alarm *alarm);

/* An alarm that rings once, and cannot be cleared. */
void after(uint64_t delay, void (*ring)(void *context), void *context);

/* Rings alarms until `done` holds, and says whether it did so within `patience`. */
bool scheduler_run_until(bool (*done)(void), uint64_t patience);
void scheduler_run_for(uint64_t duration);
