#include "backend/pins.h"

#include <stdlib.h>

#include "base/alloc.h"

struct pin {
    const struct call *call;
    uint64_t lock;
    STAILQ_ENTRY(pin) entry;
};

void pins_add(struct pins *pins, const struct server *server, struct call *calls,
              lock_finder *find_lock)
{
    for (struct call *call = calls; call; call = call->next) {
        const struct command *command = call->command;
        struct lock_key key;
        if (command->traits & TRAIT_WRITES && command->key_length > 0 && !call->pinned &&
            find_lock(server, command, &key)) {
            struct pin *pin = xmalloc(sizeof *pin);
            *pin = (struct pin){.call = call, .lock = keylock_pin(key)};
            STAILQ_INSERT_TAIL(pins, pin, entry);
            call->pinned = true;
        }
    }
}

/* The lock goes last, so that the next job on the key finds the record of a failure. */
void pins_finish(struct pins *pins, struct call *call)
{
    struct pin *pin;
    STAILQ_FOREACH (pin, pins, entry)
        if (pin->call == call)
            break;
    STAILQ_REMOVE(pins, pin, pin, entry);
    call->pinned = false;
    call->done(call);
    keylock_unpin(pin->lock);
    free(pin);
}
