/* A server, as far as placing keys goes. */
#pragma once

#include <stdint.h>

enum {
    WEIGHT_UNIT = 1000,
    HASHED_KEY_MAX = 512, /* room for any key that memcached takes, and for any name */
};

struct ring_node {
    const char *name;
    uint64_t weight; /* in thousandths */
};
