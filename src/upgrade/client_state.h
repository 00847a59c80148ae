/*
 * What a client takes along in an upgrade: its unsent replies, the requests that no server has now,
 * and the input that is not yet a request. These bytes are part of upgrade/upgrade_state.h's
 * format.
 */
#pragma once

#include "client/client.h"
#include "protocol/codec.h"

/* Whether none of its requests is at a server or in a job. */
bool client_state_is_ready(const struct client *client);
void client_state_pack(struct encoder *out, const struct client *client);

/* Fills a client that client_open() has just made, and lets it go on. False if the bytes make no
 * sense. */
bool client_state_unpack(struct decoder *in, struct client *client);

/* A block may be NULL. */
void client_state_pack_block(struct encoder *out, const struct block *block);
struct block *client_state_unpack_block(struct decoder *in);
