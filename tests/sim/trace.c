#include "trace.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <xxhash.h>

#include "globals.h"
#include "scheduler.h"

enum { TEXT_MAX = 1024, SHOWN_MAX = 170 };

static WORLD struct trace_request trace;
static WORLD char copy_lock[32]; /* of its key */

void trace_start(struct trace_request request)
{
    trace = request;
    if (trace.key)
        snprintf(copy_lock, sizeof copy_lock, "mcring:lock:%016" PRIx64,
                 (uint64_t)XXH3_64bits(trace.key, strlen(trace.key)));
}

bool trace_is_on(void)
{
    return trace.stream && (trace.until == 0 || now() <= trace.until);
}

static bool is_wanted(const char *traffic)
{
    return !trace.key || strstr(traffic, trace.key) || strstr(traffic, "flush_all") ||
           strstr(traffic, "/stand-in/") || strstr(traffic, "metadump") ||
           strstr(traffic, copy_lock);
}

__attribute__((format(printf, 3, 0))) static void tell(const char *label, bool filtered,
                                                       const char *format, va_list arguments)
{
    if (!trace_is_on())
        return;
    char text[TEXT_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    if (filtered && !is_wanted(text))
        return;
    for (char *end = text; (end = strpbrk(end, "\r\n"));)
        *end = ' ';
    fprintf(trace.stream, "%10.6f %s%.*s\n", seconds_at(now()), label,
            filtered ? SHOWN_MAX : TEXT_MAX, text);
}

void trace_event(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tell("* ", false, format, arguments);
    va_end(arguments);
}

void trace_traffic(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tell("  ", true, format, arguments);
    va_end(arguments);
}

void trace_log(const char *format, va_list arguments)
{
    if (!trace_is_on())
        return;
    char label[32];
    snprintf(label, sizeof label, "* log of p%u: ", process_current());
    tell(label, false, format, arguments);
}
