/* What clients make of the proxy's replies. */
#pragma once

#include "history.h"

/* The operations of one client that have no answer yet, oldest first. */
struct awaited {
    struct operation *const *operations;
    size_t count;
    bool end_is_due; /* of a retrieval whose last key has had its value */
};

/*
 * Takes one line of `input`, with its data, and returns that length, or 0 if it has not all
 * arrived. Gives the operations that it answers their results, and removes them from `awaited`.
 */
size_t awaited_take_reply(const char *input, size_t length, struct awaited *awaited);
