/*
 * Machines that may yet run writes from an abandoned connection, and that the proxy has left. The
 * doubt goes to whichever server gets the machine next. Otherwise:
 * 1. a write times out at a frozen machine, and its name moves on;
 * 2. the machine returns under another address, thaws, and gives its watermark;
 * 3. the write runs, and lands above it.
 *
 * Any thread may call these. Only the latest few dozen machines are kept.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void unwatched_add(uint64_t endpoint_hash);

/* Returns whether the machine was among them. */
bool unwatched_take(uint64_t endpoint_hash);

/* Tells the observer of each, as if it had just been added. */
void unwatched_report(void);
