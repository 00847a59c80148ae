/*
 * Finds the placement that explains a sample best. A few keys screen every distribution, hash, set
 * of names and part of the key. The whole sample then settles the details of the best.
 */
#pragma once

#include "detect/guess.h"

/* The sample must have keys. The caller frees the guess. */
struct guess search_placement(const struct sample *sample);
