/* The value of a pool's `discover`: where its servers come from. */
#pragma once

#include "net/address.h"

/* An upgrade stores these numbers. */
enum discover_kind {
    DISCOVER_ADDRESSES = 1, /* HOST:PORT */
    DISCOVER_SRV = 2,       /* srv:NAME */
    DISCOVER_CLUSTER = 3,   /* cluster:HOST:PORT */
};

struct discover {
    enum discover_kind kind;
    struct address address;                          /* its port means nothing for srv:NAME */
    char text[sizeof "cluster:" + ADDRESS_TEXT_MAX]; /* one spelling, which reads as the same */
};

struct discover discover_make(enum discover_kind kind, const struct address *address);

/* Returns NULL, or a static sentence that says what is wrong with `text`. */
const char *discover_parse(struct discover *discover, const char *text);
