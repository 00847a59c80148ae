/* How a run ended. The first failure is the one that counts, and it stops the run. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct verdict {
    bool failed;
    char key[32];   /* that the failure concerns, or empty */
    uint64_t until; /* nothing after this instant has to do with it; or 0 */
    char cause[900];
};

const struct verdict *verdict_so_far(void);

/* `key` may be NULL. */
void verdict_fail(const char *key, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Says when the failure happened, if that was earlier than it was found. */
void verdict_date(uint64_t instant);
