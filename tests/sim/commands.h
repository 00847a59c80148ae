/*
 * The text protocol of a model memcached. It shares no code with the proxy's parser. A command or
 * flag that it does not know fails the run, so that the model cannot fall behind unnoticed.
 */
#pragma once

#include "store.h"

/*
 * Runs the first command of `input`, and adds to `reply`. Returns its length, or 0 if it has not
 * all arrived. A server without `has_meta` is memcached 1.5.
 */
size_t commands_run(struct store *store, bool has_meta, const char *input, size_t length,
                    struct bytes *reply);
