/* One client's requests and bytes: their totals, and their recent rates. */
#pragma once

#include "base/clock.h"

struct meter_mark {
    uint64_t at;
    uint64_t bytes;
    uint64_t requests;
};

struct meter {
    uint64_t bytes_in;
    uint64_t bytes_out;
    uint64_t requests; /* that have been answered */
    uint64_t opened_at;
    struct meter_mark newer;
    struct meter_mark older; /* rates count from here: up to 3 s before the latest input */
};

static inline struct meter meter_start(void)
{
    uint64_t now = clock_refresh();
    return (struct meter){.opened_at = now, .newer.at = now, .older.at = now};
}

static inline uint64_t meter_bytes(const struct meter *meter)
{
    return meter->bytes_in + meter->bytes_out;
}

static inline void meter_note_input(struct meter *meter, uint64_t length)
{
    uint64_t now = clock_now();
    if (now >= meter->newer.at + SECOND) {
        struct meter_mark mark = {now, meter_bytes(meter), meter->requests};
        /* A long silence must not water down the burst that ends it. */
        meter->older = now < meter->newer.at + 2 * SECOND ? meter->newer : mark;
        meter->newer = mark;
    }
    meter->bytes_in += length;
}

/* Turns an amount since the older mark into one a second. */
static inline double meter_rate(const struct meter *meter, uint64_t amount)
{
    uint64_t elapsed = clock_now() - meter->older.at;
    return (double)amount * SECOND / (double)(elapsed > SECOND ? elapsed : SECOND);
}
