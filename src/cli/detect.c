#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "config/builder.h"
#include "detect/order.h"
#include "detect/search.h"
#include "detect/verdict.h"

/* The default port may be a server's. */
#define LISTEN "127.0.0.1:22121"

struct options {
    bool tls;
    char *ca; /* this and the next are absolute, since the file may be put anywhere; or NULL */
    char *auth_file;
};

static int read_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {{"tls", no_argument, NULL, 't'},
                                          {"ca", required_argument, NULL, 'c'},
                                          {"auth-file", required_argument, NULL, 'a'},
                                          {0}};
    for (int option; (option = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
        if (option == '?' || option == ':')
            return cli_option_error(option, argv);
        options->tls |= option != 'a';
        if (option == 't')
            continue;
        char **path = option == 'c' ? &options->ca : &options->auth_file;
        free(*path);
        *path = realpath(optarg, NULL);
        if (!*path) {
            fprintf(stderr, "mcring: cannot read %s: %s\n", optarg, strerror(errno));
            return STATUS_FAILURE;
        }
    }
    return optind < argc ? STATUS_SUCCESS
                         : cli_usage_error("detect needs the ADDRESS of each server in the pool");
}

static struct config *build_config(const struct options *options, char **servers)
{
    struct config_report report = {0};
    struct draft draft;
    builder_start(&draft, "command line", &report);
    builder_open_section(&draft, "proxy");
    builder_set(&draft, "listen", LISTEN);
    builder_open_section(&draft, "pool main");
    if (options->tls)
        builder_set(&draft, "tls", "yes");
    if (options->ca)
        builder_set(&draft, "tls_ca", options->ca);
    if (options->auth_file)
        builder_set(&draft, "auth_file", options->auth_file);
    for (; *servers; servers++)
        builder_set(&draft, "server", *servers);
    struct config *config = builder_finish(&draft);
    cli_print_report(&report, false);
    return config;
}

/* In quotes if it could be taken for a comment, or for a word such as `off`. */
static void print_setting(FILE *out, const char *name, const char *value)
{
    bool is_word = true;
    for (const char *byte = value; *byte; byte++)
        is_word &= isalnum((unsigned char)*byte) != 0;
    const char *quote = is_word || strpbrk(value, "#;'") ? "\"" : "";
    fprintf(out, "%s = %s%s%s\n", name, quote, value, quote);
}

static void print_server(FILE *out, const struct guess *guess, const struct server_config *server,
                         const struct ring_node *node)
{
    enum distribution distribution = guess->rules.distribution;
    char *usual = config_default_name(distribution, &server->address);
    const char *name = order_ignores_names(distribution) ? server->name : node->name;
    fprintf(out, "server = %s", server->address.text);
    if (name && strcmp(name, usual) != 0)
        fprintf(out, " name=%s", name);
    if (node->weight != WEIGHT_UNIT)
        fprintf(out, " weight=%.10g", (double)node->weight / WEIGHT_UNIT);
    fputc('\n', out);
    free(usual);
}

static void print_pool(FILE *out, const struct guess *guess, const struct pool_config *pool)
{
    const struct key_hasher *hasher = &guess->rules.hasher;
    fprintf(out, "[pool main]\ndistribution = %s\n", distribution_names[guess->rules.distribution]);
    if (!distribution_hash(guess->rules.distribution))
        fprintf(out, "hash = %s\n", hash_function_name(hasher->function));
    if (hasher->tag[0])
        print_setting(out, "hash_tag", (char[]){hasher->tag[0], hasher->tag[1], '\0'});
    if (hasher->skip_prefix)
        print_setting(out, "hash_skip_prefix", hasher->skip_prefix);
    if (hasher->replicas > 1)
        fprintf(out, "replicas = %u\n", hasher->replicas);
    if (pool->tls)
        fputs("tls = yes\n", out);
    if (pool->tls_ca)
        print_setting(out, "tls_ca", pool->tls_ca);
    if (pool->auth_file)
        print_setting(out, "auth_file", pool->auth_file);
    for (size_t node = 0; node < guess->count; node++)
        for (size_t i = 0; i < guess->count; i++)
            if (guess->node_of[i] == node)
                print_server(out, guess, &pool->servers[i], &guess->nodes[node]);
}

static int report_on(const struct sample *sample)
{
    if (sample->count == 0) {
        fputs("mcring: the servers hold no keys, so any placement will do\n", stderr);
        return STATUS_FAILURE;
    }
    const struct pool_config *pool = sample->pool;
    for (size_t i = 0; i < pool->server_count; i++)
        if (sample->servers[i].key_count == 0)
            fprintf(stderr,
                    "warning: server %s holds no keys: check its line, or leave it out if no "
                    "client uses it\n",
                    pool->servers[i].address.text);

    struct guess guess = search_placement(sample);
    char *doubt = verdict_find_doubt(&guess, sample);
    size_t percent = guess.hits * 100 / sample->count;
    if (doubt)
        fprintf(stderr,
                "mcring: no placement fits. The best guess, below, explains %zu%% of %zu sampled "
                "keys.\n%s.\n\n",
                percent, sample->count, doubt);
    else
        printf("# %zu%% of %zu sampled keys lie where this file puts them.\n\n"
               "[proxy]\nlisten = " LISTEN "\n\n",
               percent, sample->count);
    print_pool(doubt ? stderr : stdout, &guess, pool);
    int status = doubt ? STATUS_FAILURE : STATUS_SUCCESS;
    free(doubt);
    guess_free(&guess);
    return status;
}

static int detect(const struct options *options, char **servers)
{
    struct config *config = build_config(options, servers);
    if (!config)
        return STATUS_FAILURE;
    struct sample sample;
    int status = sample_take(&sample, config->pools) ? report_on(&sample) : STATUS_FAILURE;
    sample_free(&sample);
    config_release(config);
    return status;
}

int cli_detect(int argc, char **argv)
{
    struct options options = {0};
    int status = read_options(argc, argv, &options);
    if (status == STATUS_SUCCESS)
        status = detect(&options, argv + optind);
    free(options.ca);
    free(options.auth_file);
    return status;
}
