/*
 * A duplicate is a read that is the same as the last call on its key in a batch. It is not sent,
 * and shares the reply to that call. Since the batch has not been sent yet, the reply is asked for
 * after both arrived. Since that call was the last on the key, no write lies between them.
 */
#pragma once

#include "backend/call.h"

/* Names what a batch holds until it is sent. No two results on one thread are equal. */
uint64_t duplicates_new_scope(void);

/* Notes that `call` is now the last on its key. Returns the call that it duplicates, or NULL. */
struct call *duplicates_note(uint64_t scope, struct call *call);

/* Gives a duplicate the reply that the call before it has got. */
void duplicates_share_reply(struct call *duplicate, const struct call *original);
