/*
 * Lists the keys on one server, over a connection of its own. The list is always read at full
 * speed: memcached holds locks while it waits for a slow reader, and its other clients then stall.
 */
#pragma once

#include "cluster/server.h"

enum keydump_result {
    KEYDUMP_COMPLETE,
    KEYDUMP_BUSY,    /* the server's crawler is at other work */
    KEYDUMP_REFUSED, /* the server does not allow dumps */
    KEYDUMP_FAILED,
};

struct dumped_key {
    const char *text;
    size_t length;
    size_t item_size;
    uint64_t cas; /* as the server counts, not shifted; 0 if it runs without tokens */
};

struct keydump;

/*
 * NULL if no connection can be made. Otherwise on_key() runs for each key, and then on_end(), which
 * must close the dump. Keeps no pointer to `server`.
 */
struct keydump *keydump_open(struct server *server, void (*on_key)(const struct dumped_key *key),
                             void (*on_end)(enum keydump_result result));
void keydump_close(struct keydump *dump);
