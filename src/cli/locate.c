/* mcring locate: which servers hold each key. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/offline.h"
#include "protocol/command.h"
#include "protocol/text.h"

struct locator {
    const struct layout *layout;
    const struct pool *pool; /* that takes every key, as on its own port; or NULL */
    bool *explained;         /* for each pool, whether its use of discover has been reported */
    const char *where;       /* what `number` counts */
    size_t number;
    bool failed;
};

/* NULL for a key that memcached takes. */
static const char *key_flaw(const char *key, size_t length)
{
    if (length == 0)
        return "the key is empty";
    if (length > KEY_MAX)
        return "the key is longer than 250 bytes";
    if (text_needs_base64(key, length))
        return "the key holds a space, a line feed or a NUL byte";
    return NULL;
}

static void print_replicas(const struct pool *pool, const char *key, size_t length)
{
    const struct node *replicas[REPLICAS_MAX];
    size_t count = pool_replicas(pool, pool_position(pool, key, length), replicas);
    fwrite(key, 1, length, stdout);
    for (size_t i = 0; i < count; i++)
        printf("\t%s\t%s", replicas[i]->name, replicas[i]->address.text);
    putchar('\n');
}

static const char *why_no_pool(const struct layout *layout)
{
    for (size_t i = 0; i < layout->pool_count; i++)
        if (config_has_port(layout->config, layout->pools[i].config->name))
            return "no pool takes this key: for a pool's own port, add --pool NAME";
    return "no pool takes this key";
}

static void locate_key(struct locator *locator, const char *key, size_t length)
{
    const char *flaw = key_flaw(key, length);
    uint32_t space = locator->pool ? locator->pool->space : 0;
    const struct pool *pool = flaw ? NULL : layout_pool_for(locator->layout, space, key, length);
    if (pool && !pool->undiscovered) {
        print_replicas(pool, key, length);
        return;
    }

    locator->failed = true;
    if (!pool) {
        fprintf(stderr, "mcring: %s %zu: %s\n", locator->where, locator->number,
                flaw ? flaw : why_no_pool(locator->layout));
    } else if (!locator->explained[pool->index]) {
        locator->explained[pool->index] = true;
        offline_explain_discover(pool->config->name, "/locate?key=KEY");
    }
}

/* Keeps only what fits of a long line, and leaves out the line's ending. Returns false at EOF. */
static bool read_line(char *line, size_t size, size_t *length)
{
    int byte;
    *length = 0;
    while ((byte = getchar_unlocked()) != EOF && byte != '\n')
        if (*length < size)
            line[(*length)++] = (char)byte;
    if (*length > 0 && line[*length - 1] == '\r')
        --*length;
    return byte != EOF || *length > 0;
}

static void locate_input(struct locator *locator)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char line[2 * KEY_MAX];
    size_t length;
    locator->where = "line";
    for (locator->number = 1; read_line(line, sizeof line, &length); locator->number++) {
        size_t skip = strlen(byte_order_mark);
        if (locator->number > 1 || length < skip || memcmp(line, byte_order_mark, skip) != 0)
            skip = 0;
        if (length > skip)
            locate_key(locator, line + skip, length - skip);
    }
    if (ferror(stdin)) {
        fprintf(stderr, "mcring: cannot read standard input: %s\n", strerror(errno));
        locator->failed = true;
    }
}

static void refuse_pool(const char *path, const struct layout *layout, const char *name)
{
    struct config_report report = {0};
    const char **names = xcalloc(layout->pool_count + 1, sizeof *names);
    for (size_t i = 0; i < layout->pool_count; i++)
        names[i] = layout->pools[i].config->name;
    report_unknown(&(struct source){.path = path, .report = &report}, 0, "pool", name, names);
    cli_print_report(&report, false);
    free(names);
}

static int locate(const char *path, const char *pool_name, char **keys)
{
    struct layout *layout = offline_load(path);
    if (!layout)
        return STATUS_FAILURE;
    const struct pool *pool = pool_name ? layout_pool_named(layout, pool_name) : NULL;
    if (pool_name && !pool) {
        refuse_pool(path, layout, pool_name);
        layout_release(layout);
        return STATUS_FAILURE;
    }

    struct locator locator = {
        .layout = layout,
        .pool = pool,
        .explained = xcalloc(layout->pool_count, sizeof *locator.explained),
        .where = "key",
    };
    if (!*keys)
        locate_input(&locator);
    for (; *keys; keys++) {
        locator.number++;
        locate_key(&locator, *keys, strlen(*keys));
    }
    free(locator.explained);
    layout_release(layout);
    return locator.failed ? STATUS_FAILURE : STATUS_SUCCESS;
}

int cli_locate(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"pool", required_argument, NULL, 'p'}, {0}};
    const char *path = NULL, *pool = NULL;
    for (int option; (option = getopt_long(argc, argv, ":c:", options, NULL)) != -1;) {
        if (option != 'c' && option != 'p')
            return cli_option_error(option, argv);
        const char **value = option == 'c' ? &path : &pool;
        if (*value)
            return cli_usage_error("locate takes one %s",
                                   option == 'c' ? "-c FILE" : "--pool NAME");
        *value = optarg;
    }
    return path ? locate(path, pool, argv + optind) : cli_usage_error("locate needs -c FILE");
}
