/* What clients say. */
#pragma once

#include "arena.h"
#include "history.h"

/* Picks which commands and lifetimes are common in this run. Some are left out altogether. */
void requests_start(void);

/* Each adds a request to `out`, and its operations to the history. */
typedef void request_writer(struct bytes *out, unsigned connection, struct key *key);

/* Any command, most likely on `key`. */
request_writer request_anything;
request_writer request_read;

/* A `set` that lasts, a `delete`, or either. */
request_writer request_store, request_delete, request_replacement;

/* An `append` or a count, which builds on the value. */
request_writer request_edit;

/* Mostly a command that lasts, and that replaces the value or takes a lock. */
request_writer request_write;

void request_flush(struct bytes *out, unsigned connection);

/* So many reads that the proxy finds the key hot. Their values are not checked. */
request_writer request_many_reads;
