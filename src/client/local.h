/* The commands that the proxy answers itself. */
#pragma once

#include "config/config.h"
#include "net/peer.h"
#include "protocol/parse.h"

/* libmemcached refuses major version 0, and meta clients want 1.6. */
#define MEMCACHED_VERSION "1.6.0"
#define LOCAL_VERSION_REPLY "VERSION " MEMCACHED_VERSION " mcring-" PACKAGE_VERSION "\r\n"

/*
 * The reply to a command without a key, or NULL if the proxy has none of its own. A `stats` command
 * that must go to the servers is given its topic.
 */
const char *local_reply(struct parsed *parsed, const struct config *config);

/* The rest is for a line that the parser has refused, without its CRLF. */

/*
 * If it is `lru_crawler metadump` or `mgdump`, turns it into a `stats` command and returns true, or
 * else gives it a better error.
 */
bool local_parse_dump(struct parsed *parsed, struct span line);

/*
 * For clients that were made for ElastiCache or Memorystore, the proxy is a cluster of one node.
 * Returns the reply to `config get cluster` on that socket, for the caller to free. NULL for
 * another line, and on a unix socket, which the reply has no way to name. Behind a load balancer,
 * the node is the `destination` of the PROXY header.
 */
char *local_cluster_reply(struct span line, int socket, struct peer destination);
