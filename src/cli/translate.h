/* From twemproxy pools to the INI file that places keys as they do. */
#pragma once

#include "cli/twemproxy.h"

/*
 * The file's text, which the caller frees; or NULL when no valid file would do. `pools` are one or
 * more from twemproxy_read(). With `own_ports`, each one's listener gets `pool=`. Settings that are
 * left out become warnings. Lines in the report are those of the YAML file.
 */
char *translate(const json_t *pools, bool own_ports, const struct source *source);
