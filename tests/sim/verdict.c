#include "verdict.h"

#include <stdarg.h>
#include <stdio.h>

#include "globals.h"

static WORLD struct verdict verdict;

const struct verdict *verdict_so_far(void)
{
    return &verdict;
}

void verdict_fail(const char *key, const char *format, ...)
{
    if (verdict.failed)
        return;
    verdict.failed = true;
    snprintf(verdict.key, sizeof verdict.key, "%s", key ? key : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict.cause, sizeof verdict.cause, format, arguments);
    va_end(arguments);
}

void verdict_date(uint64_t instant)
{
    if (verdict.until == 0)
        verdict.until = instant;
}
