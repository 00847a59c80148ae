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
    bool *explained;   /* for each pool, whether its use of discover has been reported */
    const char *where; /* what `number` counts */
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
    const struct member *replicas[REPLICAS_MAX];
    size_t count = pool_replicas(pool, pool_position(pool, key, length), replicas);
    fwrite(key, 1, length, stdout);
    for (size_t i = 0; i < count; i++)
        printf("\t%s\t%s", replicas[i]->name, replicas[i]->address.text);
    putchar('\n');
}

static void locate_key(struct locator *locator, const char *key, size_t length)
{
    const char *flaw = key_flaw(key, length);
    const struct pool *pool = flaw ? NULL : layout_pool_for_key(locator->layout, key, length);
    if (pool && !pool->undiscovered) {
        print_replicas(pool, key, length);
        return;
    }

    locator->failed = true;
    if (!pool) {
        fprintf(stderr, "mcring: %s %zu: %s\n", locator->where, locator->number,
                flaw ? flaw : "no pool takes this key");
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

static int locate(const char *path, char **keys)
{
    struct layout *layout = offline_load(path);
    if (!layout)
        return STATUS_FAILURE;

    struct locator locator = {
        .layout = layout,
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
    static const struct option options[] = {{"config", required_argument, NULL, 'c'}, {0}};
    const char *path = NULL;
    for (int option; (option = getopt_long(argc, argv, ":c:", options, NULL)) != -1;) {
        if (option != 'c')
            return cli_option_error(option, argv);
        if (path)
            return cli_usage_error("locate takes one -c FILE");
        path = optarg;
    }
    return path ? locate(path, argv + optind) : cli_usage_error("locate needs -c FILE");
}
