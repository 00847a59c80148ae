/*
 * Values that tell their own history. Text is "v7;" from operation 7, with "e3;" on either side for
 * the key's edit 3. A counter has the operation in its top bits, and each edit flips one of the
 * rest.
 */
#pragma once

#include "arena.h"
#include "history.h"

/* What a write sends as its data. */
struct bytes value_for(const struct operation *write);

/* Whether the counter's next edit has to be a decrement. */
bool value_next_edit_is_down(const struct key *key);

/* Fails the run for a value that no client can have made. */
struct version value_decode(const struct key *key, const char *text, size_t length);
