/* IP networks, written so that an address is in a network if that is a prefix of it. */
#pragma once

#include "net/peer.h"

struct network {
    char bits[1 + 128 + 1]; /* "4" or "6", and then a "0" or "1" for each bit */
};

/* Reads ADDRESS or ADDRESS/LENGTH. Returns NULL, or a static phrase that can follow the text. */
const char *network_parse(struct network *network, const char *text);

/* The peer's address alone. It is empty if the peer has none. */
struct network network_of(const struct peer *peer);
