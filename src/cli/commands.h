/* The program's commands, and what they share. */
#pragma once

#include "config/config.h"
#include "config/report.h"

/* As in the sample file. */
#define DEFAULT_ADMIN "127.0.0.1:9150"

enum { STATUS_SUCCESS = 0, STATUS_FAILURE = 1, STATUS_USAGE = 2 };

/*
 * Each returns the exit status. argv[0] is the command's name, and getopt() has not yet run. main()
 * answers --help for them, and checks afterwards that standard output was written.
 */
int cli_check(int argc, char **argv);
int cli_detect(int argc, char **argv);
int cli_import(int argc, char **argv);
int cli_locate(int argc, char **argv);
int cli_plan(int argc, char **argv);
int cli_ring(int argc, char **argv);
int cli_status(int argc, char **argv);
int cli_tap(int argc, char **argv);
int cli_top(int argc, char **argv);

/* Runs the proxy. Takes the whole command line. */
int cli_serve(int argc, char **argv);

/* Prints the errors, and the warnings if asked, on standard error. Frees the report. */
void cli_print_report(struct config_report *report, bool warnings);

/* Prints the complaint and where to find help. Returns STATUS_USAGE. */
int cli_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* cli_usage_error() for getopt_long()'s '?' or ':', given an option string that starts with ':'. */
int cli_option_error(int result, char **argv);

/* The 1 to `most` operands of a command without options. NULL after printing a usage error. */
char **cli_operands(int argc, char **argv, int most, const char *usage);
