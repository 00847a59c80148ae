/* The serving process, from start to exit. */
#pragma once

#include "config/config.h"

/*
 * Takes over the reference to `config`, and returns the exit status. `path` is the file that a
 * reload reads, or NULL when the servers came from the command line. An upgrade passes `argv`
 * on. signals_hold() and takeover_begin() must have been called.
 */
int daemon_run(struct config *config, const char *path, char **argv);
