/*
 * An item stays for as long as nothing can have lost it. So a hit stays a hit, no two `add`s both
 * win, and a proxy that always misses does not pass.
 */
#pragma once

#include "timeline.h"

/* Judges an answer to `witness` that says there was no item. */
void retention_check(const struct timeline *timeline, const struct operation *witness);
