/* From a client's line to a command, or to the error that memcached gives for it. */
#pragma once

#include "protocol/command.h"
#include "protocol/text.h"

enum { LINE_LIMIT = 2048, RETRIEVAL_LINE_LIMIT = 32 << 20 };

#define ERROR_UNKNOWN_COMMAND "ERROR\r\n"
#define ERROR_BAD_FORMAT "CLIENT_ERROR bad command line format\r\n"

/* It points into the line and into itself, so it must not be copied. */
struct parsed {
    struct command command; /* a retrieval has no key yet */
    struct span arguments;  /* a retrieval's keys, none too long; or what follows `stats` */
    const char *error;      /* the reply to a bad command, or NULL; command.quiet silences it */
    bool swallow;           /* the bad command's data block is to be skipped */
    bool foreign;           /* the line is HTTP, so the connection should close */
    char key[KEY_MAX];
    char flags[META_FLAGS_MAX];
};

/* `line` is without its LF. */
void parse_line(struct parsed *parsed, struct span line);

/* How long a line that starts like this may grow. */
size_t parse_line_limit(struct span start);
