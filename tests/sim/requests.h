/* What clients say. */
#pragma once

#include "arena.h"
#include "history.h"

/* Picks which commands and lifetimes are common in this run. Some are left out altogether. */
void requests_start(void);

/* Each adds a request to `out`, and its operations to the history. */

/* Any command, most likely on `key`. */
void request_anything(struct bytes *out, unsigned connection, struct key *key);
void request_read(struct bytes *out, unsigned connection, struct key *key);

/* A `set` that lasts. */
void request_store(struct bytes *out, unsigned connection, struct key *key);

/* Mostly a command that lasts, and that replaces the value or takes a lock. */
void request_write(struct bytes *out, unsigned connection, struct key *key);

void request_flush(struct bytes *out, unsigned connection);

/* So many reads that the proxy finds the key hot. Their values are not checked. */
void request_many_reads(struct bytes *out, unsigned connection, struct key *key);

/* A `set` or a `delete`. */
void request_replacement(struct bytes *out, unsigned connection, struct key *key);
