#include "cluster/unshared.h"

#include <stdatomic.h>
#include <string.h>

#include "protocol/command.h"

_Atomic uint64_t unshared_from;

/* Each is followed by its space, so that the same key in two spaces is kept twice. */
static struct missed keys = {.mutex = PTHREAD_MUTEX_INITIALIZER};
static _Atomic bool incomplete;

/* They share the records' memory, and leave half of it to the servers that are down. */
void unshared_add(uint32_t space, const char *key, size_t length)
{
    uint32_t displaced;
    if (incomplete)
        return;
    char entry[KEY_MAX + sizeof space];
    memcpy(mempcpy(entry, key, length), &space, sizeof space);
    if (length == 0 || missed_half_full() ||
        !missed_add(&keys, entry, length + sizeof space, (struct missed_record){.space = space},
                    &displaced))
        incomplete = true;
}

struct visitor {
    missed_visitor *visit;
    void *context;
};

static void visit_key(const char *entry, size_t length, struct missed_record record, void *context)
{
    const struct visitor *visitor = context;
    visitor->visit(entry, length - sizeof record.space, record, visitor->context);
}

bool unshared_drain(missed_visitor *visit, void *context)
{
    missed_drain(&keys, visit ? visit_key : NULL, &(struct visitor){visit, context});
    return !atomic_exchange(&incomplete, false);
}
