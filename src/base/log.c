#include "base/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"

enum { MESSAGE_MAX = 2048, READER_PATIENCE_MS = 50 };
#define REPEAT_INTERVAL (10 * SECOND)

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static _Atomic enum log_level threshold = LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
}

static bool limiter_admits(struct log_limiter *limiter)
{
    uint64_t now = clock_refresh();
    uint64_t until = limiter->silent_until;
    if (now >= until &&
        atomic_compare_exchange_strong(&limiter->silent_until, &until, now + REPEAT_INTERVAL))
        return true;
    limiter->skipped++;
    return false;
}

/* A reader that has stalled must not stall the workers, so it loses lines instead. */
static void emit(const char *line, size_t length)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static unsigned lost;
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    pthread_mutex_lock(&mutex);
    if (poll(&output, 1, lost ? 0 : READER_PATIENCE_MS) == 0) {
        lost++;
    } else {
        if (lost)
            fprintf(stderr, "(%u lines were lost while nobody read this log)\n", lost);
        lost = 0;
        fwrite(line, 1, length, stderr);
    }
    pthread_mutex_unlock(&mutex);
}

void log_line(struct log_limiter *limiter, enum log_level level, const char *format, ...)
{
    if (level > threshold || (limiter && !limiter_admits(limiter)))
        return;

    char message[MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char line[4 * MESSAGE_MAX + 128];
    time_t now = time(NULL);
    struct tm utc;
    char *end = line + strftime(line, sizeof line, "%FT%TZ ", gmtime_r(&now, &utc));
    end += sprintf(end, "%s: ", level_names[level]);
    for (const unsigned char *byte = (const unsigned char *)message; *byte; byte++)
        end += sprintf(end, *byte < ' ' || *byte == 0x7f ? "\\x%02x" : "%c", *byte);
    unsigned skipped = limiter ? atomic_exchange(&limiter->skipped, 0) : 0;
    if (skipped)
        end += sprintf(end, " (and %u more like it)", skipped);
    *end++ = '\n';
    emit(line, (size_t)(end - line));
}
