/*
 * Counts the changes that the journal in `state_dir` has yet to write. The reply to a write waits
 * for those about its own key, so a slow disk delays nothing else. Any thread may ask.
 */
#pragma once

#include "route/request.h"

extern struct unwritten {
    _Alignas(64) _Atomic uint64_t noted;
    _Atomic uint64_t written;
} unwritten;

/* One thread at a time. Counts a change about `key`, or about every key if that is empty. */
void unwritten_note(struct span key);

/* The slow part of unwritten_holds(). */
bool unwritten_concerns(const struct sequence *sequence);

/* Whether the replies that are ready have to wait. Writes that wait past their deadline fail. */
static inline bool unwritten_holds(const struct sequence *sequence)
{
    return unwritten.noted != unwritten.written && unwritten_concerns(sequence);
}
