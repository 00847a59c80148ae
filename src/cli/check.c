#include <stdio.h>

#include "cli/commands.h"
#include "config/load.h"

static void print_summary(const char *path, const struct config *config)
{
    size_t servers = 0;
    bool discovers = false;
    for (size_t i = 0; i < config->pool_count; i++) {
        servers += config->pools[i].server_count;
        discovers |= config->pools[i].discover != NULL;
    }
    printf("%s: ok, %zu pool%s, %zu server%s%s\n", path, config->pool_count,
           config->pool_count == 1 ? "" : "s", servers, servers == 1 ? "" : "s",
           discovers ? " and those that discover finds" : "");
}

int cli_check(int argc, char **argv)
{
    char **operands = cli_operands(argc, argv, 1, "check takes one FILE");
    if (!operands)
        return STATUS_USAGE;

    const char *path = operands[0];
    struct config_report report = {0};
    struct config *config = config_load(path, &report);
    cli_print_report(&report, true);
    if (!config)
        return STATUS_FAILURE;

    print_summary(path, config);
    config_release(config);
    return STATUS_SUCCESS;
}
