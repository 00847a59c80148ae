/* HAProxy's PROXY header, in version 1 (text) or 2 (binary), with which a load balancer begins. */
#pragma once

#include "net/peer.h"
#include "protocol/text.h"

/* Version 2 allows 64 kB of extensions. Senders keep them within one TCP segment. */
enum { PROXY_HEADER_MAX = 4096 };

/* The client's own connection. PEER_UNKNOWN for a health check, or for one that is not TCP. */
struct origin {
    struct peer source;
    struct peer destination;
};

/* It is incomplete while it has neither a length nor a problem. */
struct proxy_header {
    size_t length;
    const char *problem; /* a static phrase that can follow "its PROXY header" */
    struct origin origin;
};

/* `input` may go on after the header. PROXY_HEADER_MAX bytes are never incomplete. */
struct proxy_header proxy_header_parse(struct span input);
