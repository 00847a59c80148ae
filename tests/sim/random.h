/* The one source of chance in a run. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void random_seed(uint64_t seed);

/* From 0 to `count` - 1. */
unsigned random_below(uint64_t count);

/* Both ends are included. */
uint64_t random_between(uint64_t least, uint64_t most);

/* The same, but each order of magnitude is as likely as any other. `least` must not be 0. */
uint64_t random_scale(uint64_t least, uint64_t most);

bool one_in(unsigned count);

/* One of its arguments, which are numbers. */
#define ONE_OF(...)      \
    ((const uint64_t[]){ \
        __VA_ARGS__})[random_below(sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))]
