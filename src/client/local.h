/* The commands that the proxy answers itself. */
#pragma once

#include "config/config.h"
#include "protocol/parse.h"

/* libmemcached refuses major version 0, and meta clients want 1.6. */
#define MEMCACHED_VERSION "1.6.0"
#define LOCAL_VERSION_REPLY "VERSION " MEMCACHED_VERSION " mcring-" PACKAGE_VERSION "\r\n"

/*
 * The reply to a command without a key, or NULL if the proxy has none of its own. A `stats` command
 * that must go to the servers is given its topic.
 */
const char *local_reply(struct parsed *parsed, const struct config *config);

/*
 * For a line that the parser has refused. If it is `lru_crawler metadump` or `mgdump`, turns it
 * into a `stats` command and returns true, or else gives it a better error.
 */
bool local_parse_dump(struct parsed *parsed, struct span line);
