/* From a client's line to a command, or to the error that memcached gives for it. */
#pragma once

#include "protocol/parsed.h"

enum { LINE_LIMIT = 2048, RETRIEVAL_LINE_LIMIT = 32 << 20 };

/* `line` is without its LF. */
void parse_line(struct parsed *parsed, struct span line);

/* How long a line that starts like this may grow. */
size_t parse_line_limit(struct span start);
