/*
 * Tells whoever keeps state across a restart of each change to it. Any thread may report. A change
 * is reported under the lock that guards it, and before another thread can act on it. Otherwise:
 * 1. one thread loses track of a server's missed writes;
 * 2. another sees that, so it notes nothing for its own failed write, and answers its client;
 * 3. the process is killed before the first thread has reported.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct endpoint;
struct ledger;
struct missed;
struct missed_record;
struct server;

struct observer {
    /* `record` is NULL when the key is no longer on record. */
    void (*record)(const struct missed *missed, const char *key, size_t length,
                   const struct missed_record *record);
    void (*loss)(const struct ledger *ledger, bool is_untold);

    /* Main thread. */
    void (*server)(const struct server *server, const struct ledger *ledger,
                   const struct endpoint *endpoint);
};

/* NULL when nothing is kept. It changes only while no other thread runs. */
extern const struct observer *observer;
