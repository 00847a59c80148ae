/* Lines on standard error, from any thread. Control bytes are escaped, so a line stays a line. */
#pragma once

#include <stdint.h>

enum log_level { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG };

struct log_limiter {
    _Atomic uint64_t silent_until;
    _Atomic unsigned skipped;
};

void log_set_level(enum log_level level);

/* `limiter` may be NULL. */
void log_line(struct log_limiter *limiter, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_error(...) log_line(NULL, LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(NULL, LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(NULL, LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(NULL, LEVEL_DEBUG, __VA_ARGS__)

/* A warning that traffic can repeat: each call site writes one line in ten seconds at most. */
#define log_limited(...)                                \
    do {                                                \
        static struct log_limiter limiter;              \
        log_line(&limiter, LEVEL_WARNING, __VA_ARGS__); \
    } while (0)
