#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "config/suggest.h"

static const struct subcommand {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *arguments;
    const char *purpose;
} subcommands[] = {
    {"check", cli_check, "FILE", "Validate a configuration file."},
    {"locate", cli_locate, "-c FILE [--pool NAME] [KEY...]",
     "Print the owner of each KEY, or of each line of standard input."},
    {"ring", cli_ring, "FILE", "Show each server's share of the keys."},
    {"plan", cli_plan, "[--json] OLD NEW", "Show what share of the keys a change would move."},
    {"import", cli_import, "FILE [POOL|ROUTE]", "Translate a twemproxy or mcrouter file."},
    {"detect", cli_detect, "[--tls] [--ca FILE] [--auth-file FILE] ADDRESS...",
     "Print the file that fits the keys on those servers."},
    {"status", cli_status, "[--json] [ADMIN]",
     "Say what is wrong with a running proxy; exit 1 if anything is."},
    {"top", cli_top, "[--once] [ADMIN]", "Show its servers, clients and keys, live."},
    {"tap", cli_tap, "[--prefix P] [--client ADDRESS] [ADMIN]",
     "Print its requests as they pass, without their values."},
};

static int print_help(void)
{
    puts("Usage: mcring -c FILE\n"
         "       mcring -s ADDRESS... [-l ADDRESS]");
    for (size_t i = 0; i < ARRAY_LENGTH(subcommands); i++)
        printf("       mcring %s %s\n", subcommands[i].name, subcommands[i].arguments);
    puts("\nA proxy that makes many memcached servers look like one.\n"
         "\nOptions:\n"
         "  -c, --config FILE     Serve as FILE says. SIGHUP reads it again.\n"
         "  -s, --server ADDRESS  Serve these servers, without a file. Repeats.\n"
         "  -l, --listen ADDRESS  Where to listen with -s (127.0.0.1:11211). Repeats.\n"
         "  -h, --help            Print this help.\n"
         "  -V, --version         Print the version.\n"
         "\nCommands:");
    for (size_t i = 0; i < ARRAY_LENGTH(subcommands); i++)
        printf("  %-8s%s\n", subcommands[i].name, subcommands[i].purpose);
    puts("\nAn ADDRESS is HOST:PORT, HOST (port 11211), [V6]:PORT or /a/unix/socket.\n"
         "ADMIN is the admin port's address, by default " DEFAULT_ADMIN ". With it go\n"
         "  --token-file FILE     The proxy's admin_token_file.\n"
         "  --ca FILE             Use TLS, and trust this. Or write https://HOST:PORT.\n\n"
         "Exit status: 0 success, 1 bad configuration or failure, 2 bad usage.\n"
         "See mcring(8) and mcring.ini(5).");
    return STATUS_SUCCESS;
}

static int print_version(void)
{
    puts("mcring " PACKAGE_VERSION);
    return STATUS_SUCCESS;
}

/* Whether an option appears anywhere before `--`. */
static bool has_option(char **argv, const char *letter, const char *word)
{
    for (; *argv && strcmp(*argv, "--") != 0; argv++)
        if (strcmp(*argv, letter) == 0 || strcmp(*argv, word) == 0)
            return true;
    return false;
}

static int run_command(int argc, char **argv)
{
    const char *names[ARRAY_LENGTH(subcommands) + 1] = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(subcommands); i++) {
        if (strcmp(subcommands[i].name, argv[0]) == 0)
            return subcommands[i].run(argc, argv);
        names[i] = subcommands[i].name;
    }
    if (strpbrk(argv[0], "./"))
        return cli_usage_error("to serve a file, write -c %s", argv[0]);
    char *hint = suggest(argv[0], names);
    int status = cli_usage_error("unknown command \"%s\"; %s", argv[0], hint);
    free(hint);
    return status;
}

static int run(int argc, char **argv)
{
    if (has_option(argv, "-h", "--help") || (argc > 1 && strcmp(argv[1], "help") == 0))
        return print_help();
    if (has_option(argv, "-V", "--version"))
        return print_version();
    if (argc > 1 && argv[1][0] != '-')
        return run_command(argc - 1, argv + 1);
    return cli_serve(argc, argv);
}

int main(int argc, char **argv)
{
    int status = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "mcring: cannot write to standard output: %s\n", strerror(errno));
        return STATUS_FAILURE;
    }
    return status;
}
