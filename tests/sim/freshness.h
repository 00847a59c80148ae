/* What is served, or built on, has been neither replaced nor let expire. */
#pragma once

#include "timeline.h"

/* Judges whatever the answer to `witness` says about an item that was there. */
void freshness_check(const struct timeline *timeline, const struct operation *witness);
