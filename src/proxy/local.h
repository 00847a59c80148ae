/* The commands that the proxy answers itself. */
#pragma once

#include "config/config.h"
#include "protocol/parse.h"

/* For a command without a key: its reply, good until the next call; or NULL if it has none here. */
const char *local_reply(const struct parsed *parsed, const struct config *config);
