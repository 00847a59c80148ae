#include "replicas.h"

#include "history.h"
#include "setup.h"
#include "verdict.h"

/* An item that is about to expire is not copied, and a copy may expire early. */
enum { LASTING_SECONDS = 5 };

void replicas_check(void)
{
    if (history.promise_ends != NEVER)
        return;
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++) {
        unsigned holders = 0;
        bool lasts = false;
        for (unsigned i = 0; i < SERVER_COUNT; i++) {
            int64_t left =
                key->homes >> i & 1 ? machine_time_left(machine_numbered(i), key->name) : 0;
            holders |= (unsigned)(left != 0) << i;
            lasts |= left < 0 || left > LASTING_SECONDS;
        }
        if (lasts && holders != key->homes)
            verdict_fail(key->name, "a replica has not been refilled\n  %s is on %#x of %#x",
                         key->name, holders, key->homes);
    }
}
