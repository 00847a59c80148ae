#include "cluster/unshared.h"

#include <stdatomic.h>

_Atomic uint64_t unshared_from;

static struct missed keys = {.mutex = PTHREAD_MUTEX_INITIALIZER};
static _Atomic bool incomplete;

/* They share the records' memory, and leave half of it to the servers that are down. */
void unshared_add(const char *key, size_t length)
{
    uint32_t displaced;
    if (incomplete)
        return;
    if (length == 0 || missed_half_full() ||
        !missed_add(&keys, key, length, (struct missed_record){0}, &displaced))
        incomplete = true;
}

bool unshared_drain(missed_visitor *visit, void *context)
{
    missed_drain(&keys, visit, context);
    return !atomic_exchange(&incomplete, false);
}
