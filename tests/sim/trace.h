/* The story of a run, a line for each thing that happens. Telling it changes nothing in the run. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct trace_request {
    FILE *stream;    /* or NULL for no trace */
    const char *key; /* unless NULL, traffic that cannot concern this key is left out */
    uint64_t until;  /* or 0 */
};

void trace_start(struct trace_request request);
bool trace_is_on(void);

/* A fault or a reload. */
void trace_event(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A command or a reply. */
void trace_traffic(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A line of the proxy's log. */
void trace_log(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));
