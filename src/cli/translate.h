/* From twemproxy pools to the INI file that places keys as they do. */
#pragma once

#include "cli/twemproxy.h"
#include "config/report.h"

struct selection {
    const struct twemproxy_pool **pools;
    size_t count;   /* at least 1 */
    bool own_ports; /* each pool's listener gets `pool=` */
};

/*
 * The file's text, which the caller frees; or NULL when no valid file would do. Settings that are
 * left out become warnings. Lines in the report are those of the YAML file at `path`.
 */
char *translate(const struct selection *selection, const char *path, struct config_report *report);
