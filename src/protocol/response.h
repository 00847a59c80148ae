/* From what came of a binary client's request to the packets that it gets. */
#pragma once

#include "base/outbuf.h"
#include "protocol/binary.h"
#include "protocol/reply.h"

/*
 * For a server's reply that is no error. `reply` is packed (see reply.h), and may be NULL for a
 * miss. `key` is as the client wrote it.
 */
void response_write_packed(struct outbuf *out, const struct envelope *envelope, struct span key,
                           enum reply_kind kind, struct block *reply);

/* For the lines that a text client would get: an error, or the reply to a command without a key. */
void response_write_text(struct outbuf *out, const struct envelope *envelope, struct span lines);

/* With memcached's own words for the status. */
void response_write_error(struct outbuf *out, const struct envelope *envelope, enum status status);
