#include "cli/offline.h"

#include <stdio.h>

#include "cli/commands.h"
#include "config/load.h"

struct layout *offline_load(const char *path)
{
    struct config_report report = {0};
    struct config *config = config_load(path, &report);
    cli_print_report(&report, false); /* warnings are left to `check` */
    if (!config)
        return NULL;
    struct layout *layout = layout_build(config, NULL);
    config_release(config);
    return layout;
}

void offline_explain_discover(const char *pool_name, const char *ask)
{
    fprintf(stderr,
            "mcring: pool %s uses discover, so only the running proxy knows its servers: see %s on "
            "its admin port\n",
            pool_name, ask);
}

int offline_columns(const char *text)
{
    int columns = 0;
    for (; *text; text++)
        columns += (*text & 0xc0) != 0x80;
    return columns;
}

void offline_print_padded(const char *text, int columns)
{
    printf("%s%*s", text, columns - offline_columns(text), "");
}
