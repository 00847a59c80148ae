/* What the parser makes of one line. */
#pragma once

#include "protocol/command.h"
#include "protocol/text.h"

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
