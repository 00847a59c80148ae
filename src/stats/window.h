/* The last few readings of some running totals, which give their recent growth. */
#pragma once

#include <stdint.h>
#include <string.h>

enum { WINDOW_STEPS = 10, TOTALS_MAX = 6 };

struct window_reading {
    uint64_t values[TOTALS_MAX];
};

/* Starts zeroed. */
struct window {
    struct window_reading readings[WINDOW_STEPS + 1]; /* newest first */
};

static inline void window_add(struct window *window, struct window_reading reading)
{
    memmove(&window->readings[1], &window->readings[0], WINDOW_STEPS * sizeof reading);
    window->readings[0] = reading;
}

/* Forgets all that came before `reading`. */
static inline void window_restart(struct window *window, struct window_reading reading)
{
    for (size_t i = 0; i <= WINDOW_STEPS; i++)
        window->readings[i] = reading;
}

/* How much a total grew in one step, of which 0 is the latest. */
static inline uint64_t window_growth(const struct window *window, size_t step, size_t total)
{
    return window->readings[step].values[total] - window->readings[step + 1].values[total];
}
