/* Whether two files suit the three passes that roll a change over many proxies. */
#pragma once

#include "config/config.h"
#include "config/report.h"

/*
 * Warns of each pool, in either file, that has no `handover` although the other file places its
 * keys differently. `config` was read from `path`, and `peer` from its `handover_with`.
 */
void passes_check(const char *path, struct config *config, struct config *peer,
                  struct config_report *report);
