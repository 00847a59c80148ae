/* Which servers hold the keys of one space, and which of a server's items a read would find. */
#pragma once

#include "backend/keydump.h"
#include "backend/view.h"

struct holder {
    struct server *server;
    bool is_owner; /* of some keys, and not only their previous owner */
};

struct holders {
    struct holder *list; /* each memcached once; for the caller to free */
    size_t count;
    bool keys_move;      /* from some of them to others */
    bool lacks_an_owner; /* the pool is gone, or one has no servers */
};

/* The servers with keys of that space, in the current view. */
struct holders holders_find(uint32_t space);

/*
 * The server's node if a read of the key would find this item there in the current view, or NULL.
 */
const struct node *holder_serving(struct server *server, uint32_t space,
                                  const struct dumped_key *key);
