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
    uint64_t cas;          /* as the server counts, not shifted; 0 if it runs without tokens */
    uint64_t expires_at;   /* a Unix time, or 0 for never */
    uint64_t client_flags; /* 0 too from a release that does not say */
    uint64_t slab_class;
};

struct keydump;

/*
 * NULL if no connection can be made. Otherwise on_key() runs for each key, and then on_end(), which
 * must close the dump. Keeps no pointer to `server`.
 */
struct keydump *keydump_open(struct server *server, void (*on_key)(const struct dumped_key *key),
                             void (*on_end)(enum keydump_result result));

/*
 * The same for one slab class, or with 0 for all. It spares the server the other classes, but can
 * miss or repeat an item that changes lists meanwhile.
 */
struct keydump *keydump_open_class(struct server *server, unsigned slab_class,
                                   void (*on_key)(const struct dumped_key *key),
                                   void (*on_end)(enum keydump_result result));

void keydump_close(struct keydump *dump);
