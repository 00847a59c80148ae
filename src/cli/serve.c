#include <getopt.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "config/load.h"
#include "daemon/daemon.h"
#include "daemon/signals.h"
#include "upgrade/takeover.h"
#include "upgrade/upgrade_check.h"

struct arguments {
    const char *path;
    const char *upgrade_check; /* the version of the state to take over, or NULL */
    char **servers;
    size_t server_count;
    char **listen;
    size_t listen_count;
};

static int read_arguments(int argc, char **argv, struct arguments *arguments)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'},
        {"server", required_argument, NULL, 's'},
        {"listen", required_argument, NULL, 'l'},
        {UPGRADE_CHECK_OPTION, required_argument, NULL, 'r'},
        {0},
    };
    enum { OPERAND = 1 }; /* what the leading '-' makes getopt_long() return for one, in order */
    int previous = 0;
    for (int option; (option = getopt_long(argc, argv, "-:c:s:l:", options, NULL)) != -1;) {
        if (option == 's' || (option == OPERAND && previous == 's'))
            arguments->servers[arguments->server_count++] = optarg;
        else if (option == 'l')
            arguments->listen[arguments->listen_count++] = optarg;
        else if (option == 'r')
            arguments->upgrade_check = optarg;
        else if (option == 'c' && !arguments->path)
            arguments->path = optarg;
        else if (option == 'c')
            return cli_usage_error("-c takes one FILE");
        else if (option == OPERAND)
            return cli_usage_error("unexpected \"%s\"; a command goes before its options", optarg);
        else
            return cli_option_error(option, argv);
        if (option != OPERAND)
            previous = option;
    }

    if (optind < argc)
        return cli_usage_error("unexpected \"%s\"", argv[optind]);
    if (arguments->path && (arguments->server_count || arguments->listen_count))
        return cli_usage_error("-s and -l cannot go with -c: put the addresses in the file");
    if (!arguments->path && !arguments->server_count)
        return cli_usage_error("give -c FILE, -s ADDRESS or a command");
    return STATUS_SUCCESS;
}

static struct config *load(const struct arguments *arguments, struct config_report *report)
{
    if (!arguments->path)
        return config_from_addresses(arguments->servers, arguments->server_count, arguments->listen,
                                     arguments->listen_count, report);
    if (!takeover_is_under_way())
        return config_load(arguments->path, report);
    struct span text = takeover_file();
    return config_parse(arguments->path, text.start, text.length, report);
}

static int serve(const struct arguments *arguments, char **argv)
{
    signals_hold();
    takeover_begin(argv);
    struct config_report report = {0};
    struct config *config = load(arguments, &report);
    if (!config) {
        cli_print_report(&report, false);
        takeover_give_up("the new program refuses the file");
        return STATUS_FAILURE;
    }
    if (arguments->upgrade_check) {
        bool consents = upgrade_check_perform(arguments->upgrade_check, config);
        config_report_free(&report);
        config_release(config);
        return consents ? STATUS_SUCCESS : STATUS_FAILURE;
    }
    log_set_level(config->log_level);
    for (size_t i = 0; i < report.warning_count; i++)
        log_warning("%s", report.warnings[i]);
    config_report_free(&report);
    return daemon_run(config, arguments->path, argv);
}

int cli_serve(int argc, char **argv)
{
    struct arguments arguments = {
        .servers = xcalloc((size_t)argc, sizeof *arguments.servers),
        .listen = xcalloc((size_t)argc, sizeof *arguments.listen),
    };
    int status = read_arguments(argc, argv, &arguments);
    if (status == STATUS_SUCCESS)
        status = serve(&arguments, argv);
    free(arguments.servers);
    free(arguments.listen);
    return status;
}
