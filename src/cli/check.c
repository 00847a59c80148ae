#include <stdio.h>

#include "cli/commands.h"
#include "cli/passes.h"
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
           discovers ? " and those that DNS gives" : "");
}

static bool check_peer(const char *path, struct config *config)
{
    if (!config->handover_with)
        return true;
    struct config *peer = cli_load_config(config->handover_with);
    if (!peer)
        return false;
    struct config_report report = {0};
    passes_check(path, config, peer, &report);
    cli_print_report(&report, true);
    config_release(peer);
    return true;
}

int cli_check(int argc, char **argv)
{
    char **operands = cli_operands(&argc, argv);
    if (!operands)
        return STATUS_USAGE;
    if (argc != 1)
        return cli_usage_error("check takes one FILE");

    const char *path = operands[0];
    struct config_report report = {0};
    struct config *config = config_load(path, &report);
    cli_print_report(&report, true);
    if (!config)
        return STATUS_FAILURE;

    bool valid = check_peer(path, config);
    if (valid)
        print_summary(path, config);
    else
        fprintf(stderr, "%s:%d: handover_with names that file: mend it, or remove this line\n",
                path, config->handover_with_line);
    config_release(config);
    return valid ? STATUS_SUCCESS : STATUS_FAILURE;
}
