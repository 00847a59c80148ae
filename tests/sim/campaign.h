/* Many seeds, over all processors. */
#pragma once

#include <stdint.h>

/*
 * Runs `count` seeds from `first` on, as scenario_run() does, and returns how many failed. It
 * prints the cause of each failure, with a short trace for the first few, and stops early after
 * `enough` of them.
 */
unsigned campaign_run(uint64_t first, uint64_t count, unsigned hazards, unsigned enough);
