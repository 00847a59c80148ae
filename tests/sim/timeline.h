/* The operations that bear on one key, and what can be said of their order and their effects. */
#pragma once

#include "history.h"
#include "scheduler.h"

/* What the network and threads that wait for a processor may add to any time. */
#define SLACK (40 * MILLISECOND)

struct timeline {
    const struct key *key;
    const struct operation *operations[OPERATIONS_MAX + 1]; /* flushes too, and then NULL */
    size_t count;
};

#define FOR_EACH_OPERATION(name, timeline)                                           \
    for (const struct operation *const *name##_at = (timeline)->operations, *(name); \
         ((name) = *name##_at); name##_at++)

void timeline_init(struct timeline *timeline, const struct key *key);

/* Whether it got an error, or no answer that says otherwise: see errors.h. */
bool is_in_doubt(const struct operation *operation);

/* Whether `a` must have had its effect before `b` began. */
bool precedes(const struct operation *a, const struct operation *b);

/* Whether `a` must have had its effect before `b` began, for all that `witness` can see. */
bool precedes_for(const struct operation *a, const struct operation *b,
                  const struct operation *witness);

/* Whether `witness` must see that `write` has been made, or at least nothing older. */
bool is_known_to(const struct operation *write, const struct operation *witness);

bool may_have_run(const struct operation *operation);

/* Whether it brings a whole new value. */
bool is_store(const struct operation *operation);

/* Whether its answer promised that the value from before it is never served again. */
bool replaces_value(const struct operation *operation);

bool is_delayed_flush(const struct operation *operation);

/* A bit for each server whose faults may be felt by requests for the key from then on. */
unsigned servers_that_matter(const struct key *key, uint64_t from);

/* Fails the run, and describes the operations. `cause` and `other` may be NULL. */
void accuse(const char *offence, const struct operation *witness, const struct operation *cause,
            const struct operation *other);
