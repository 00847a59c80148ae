/* Lists the keys on one server, over a connection of its own, no faster than they are taken. */
#pragma once

#include "cluster/server.h"
#include "protocol/command.h"

enum keydump_status {
    KEYDUMP_KEY,
    KEYDUMP_WAITING, /* ask again later */
    KEYDUMP_END,
    KEYDUMP_BUSY,    /* the server's crawler is at other work */
    KEYDUMP_REFUSED, /* the server does not allow dumps */
    KEYDUMP_FAILED,
};

struct keydump;

/* Keeps no pointer to `server`. */
struct keydump *keydump_open(struct server *server);
void keydump_close(struct keydump *dump);

/* Never blocks. After any status but the first two, the dump can only be closed. */
enum keydump_status keydump_next(struct keydump *dump, char key[KEY_MAX], size_t *length);

/* How many items the server said it held, once the first key has come. */
uint64_t keydump_expected(const struct keydump *dump);
