/*
 * The keys that a member of a group writes while it is out of touch with etcd. If the group has
 * moved on meanwhile, those writes went to old owners, and the keys are invalidated at the new
 * ones.
 */
#pragma once

#include "base/clock.h"
#include "cluster/missed.h"

/* When the group may go on without this proxy, unless it hears from it; 0 outside a group. */
extern _Atomic uint64_t unshared_from;

/* Any thread. An empty key stands for a flush. */
void unshared_add(uint32_t space, const char *key, size_t length);

static inline void unshared_note_write(uint32_t space, const char *key, size_t length)
{
    uint64_t from = unshared_from;
    if (from != 0 && clock_now() >= from)
        unshared_add(space, key, length);
}

/*
 * Main thread. Forgets every key, after calling `visit` on it unless that is NULL. Returns false if
 * they were not all known: they did not fit, or there was a flush.
 */
bool unshared_drain(missed_visitor *visit, void *context);
