/*
 * A binary client's meta command, for a server that has none:
 *
 *   ms             set, add, replace, append, prepend or cas
 *   mg (a touch)   touch
 *   md with C      cas, of an item that expires at once
 *   ma             incr or decr; with N, an `add` of the initial value follows
 *
 * None of these returns a token.
 */
#pragma once

#include "protocol/reply.h"

/* False for a key that needs base64, and for a token with `append`, `prepend` or a counter. */
bool classic_has_form(const struct command *command);

/* As command_write(), with any data block but the client's own. */
char *classic_write(char *out, const struct command *command, uint64_t cas_offset);

/* Whether the reply can answer the first of the commands that classic_write() wrote. */
bool classic_is_answered_by(const struct command *command, const struct reply *reply);

/* Whether an `add` follows, and if so the digits that it stores. */
bool classic_adds_counter(const struct command *command, struct span *initial);
