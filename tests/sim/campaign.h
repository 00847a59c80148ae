/* Many seeds, over all processors. */
#pragma once

#include <stdint.h>

/* The seeds of `make check`, with one proxy and with several. */
enum { CHECKED_SEEDS = 1200, CHECKED_GROUP_SEEDS = 2000 };

/*
 * Runs `count` seeds from `first` on, as scenario_run() does, and returns how many failed. It
 * prints the cause of each failure, with a short trace for the first few, and stops early after
 * `enough` of them. Unless `script` is NULL, it skips the seeds that do not follow that script.
 */
unsigned campaign_run(uint64_t first, uint64_t count, unsigned hazards, const char *script,
                      unsigned enough);
