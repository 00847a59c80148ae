/*
 * What a client takes along in an upgrade: its unsent replies, the requests that no server has now,
 * and the input that is not yet a request. These bytes are part of upgrade_state.h's format.
 */
#pragma once

#include "client/client.h"
#include "upgrade/fields.h"

/* Whether none of its requests is at a server or in a job. */
bool client_state_is_ready(const struct client *client);

/* Writes a client that is ready, or reads into one that client_open() has just made. */
void client_state_fields(struct fields f, struct client *client);

/* `*block` may be NULL. One that is read has room for `capacity` bytes at least. */
void block_field(struct fields f, struct block **block, size_t capacity);
