/*
 * Reads the reply to `config get cluster`, as ElastiCache and Memorystore give it:
 *
 *   CONFIG cluster 0 LENGTH\r\n
 *   VERSION\n
 *   HOST|IP|PORT HOST|IP|PORT\n      (an IP may be empty)
 *   \r\n
 *   END\r\n
 */
#pragma once

#include "net/address.h"
#include "protocol/text.h"

struct listed_server {
    struct address address;
    struct endpoint endpoint; /* its length is 0 if DNS is to give it */
};

/* It starts as zeros. The caller frees `servers`. */
struct cluster_reply {
    unsigned lines;
    uint64_t version;
    struct listed_server *servers;
    size_t count;
    const char *fault; /* a static sentence, or NULL */
};

/* Returns whether the reply is over. Without a fault, it then has at least one server. */
bool cluster_reply_take(struct cluster_reply *reply, struct span line);
