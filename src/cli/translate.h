/* From a twemproxy pool to the INI file that places keys as it does. */
#pragma once

#include "cli/twemproxy.h"
#include "config/report.h"

/*
 * The file's text, which the caller frees; or NULL when no valid file would do. Settings that are
 * left out become warnings. Lines in the report are those of the YAML file at `path`.
 */
char *translate(const struct twemproxy_pool *pool, const char *path, struct config_report *report);
