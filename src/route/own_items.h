/* The items that the proxy stores for itself. */
#pragma once

#include "protocol/text.h"

static inline bool is_own_item(const char *key, size_t length)
{
    struct span text = {key, length};
    return span_starts_with(text, "mcring:lock:") || span_starts_with(text, "mcring:watermark:") ||
           span_starts_with(text, "mcring:map:");
}
