#include "cli/commands.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void cli_print_report(struct config_report *report, bool warnings)
{
    for (size_t i = 0; i < report->error_count; i++)
        fprintf(stderr, "%s\n", report->errors[i]);
    for (size_t i = 0; warnings && i < report->warning_count; i++)
        fprintf(stderr, "warning: %s\n", report->warnings[i]);
    config_report_free(report);
}

int cli_usage_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("mcring: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\nRun `mcring --help` for usage.\n", stderr);
    va_end(arguments);
    return STATUS_USAGE;
}

int cli_option_error(int result, char **argv)
{
    const char *word = argv[optind - 1];
    if (result == ':')
        return cli_usage_error("%s needs a value", word);
    if (optopt && strncmp(word, "--", 2) != 0)
        return cli_usage_error("unknown option -%c", optopt);
    return cli_usage_error("unknown option %s", word);
}

char **cli_operands(int argc, char **argv, int most, const char *usage)
{
    int result = getopt_long(argc, argv, ":", &(struct option){0}, NULL);
    if (result != -1)
        cli_option_error(result, argv);
    else if (optind == argc || argc - optind > most)
        cli_usage_error("%s", usage);
    else
        return argv + optind;
    return NULL;
}
