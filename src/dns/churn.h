/*
 * Tells a name whose answers keep changing from one whose servers are being added or replaced.
 * A scale-out only adds addresses, and in a rolling restart each comes back once at most. So the
 * sign is one address that leaves and comes back twice in a short time.
 */
#pragma once

#include "net/address.h"

/* The addresses that a name has had of late. Start from a zeroed one. */
struct churn {
    struct past_address *addresses; /* sorted by address */
    size_t count;
    uint64_t silent_until;
    bool has_one;        /* address */
    uint64_t swapped_at; /* when that one last replaced another, or 0 */
};

/*
 * Notes that the name's addresses have changed to `endpoints`, which has no repeats. Returns one of
 * them that has now come back twice within `window`, or NULL. After returning one, it returns NULL
 * for a `window`, so that the caller may log each.
 */
const struct endpoint *churn_note(struct churn *churn, const struct endpoint *endpoints,
                                  size_t count, uint64_t now, uint64_t window);

/*
 * Notes that the name's addresses have changed to `count` others. Returns whether a single address
 * has now replaced a single one twice in a row, within `window`. It shares churn_note()'s silence.
 */
bool churn_note_swap(struct churn *churn, size_t count, uint64_t now, uint64_t window);

void churn_destroy(struct churn *churn);
