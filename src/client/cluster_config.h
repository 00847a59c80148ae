/* For clients that were made for ElastiCache or Memorystore, the proxy is a cluster of one node. */
#pragma once

#include "net/peer.h"
#include "protocol/text.h"

/*
 * The reply to `config get cluster` on that socket, for the caller to free. NULL for another line,
 * and on a unix socket, which the reply has no way to name. `line` is without its LF. Behind a
 * load balancer, the node is the `destination` of the PROXY header.
 */
char *cluster_config_reply(struct span line, int socket, struct peer destination);
