#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/mcrouter/document.h"
#include "cli/mcrouter/output.h"
#include "cli/translate.h"
#include "config/file.h"
#include "config/values.h"

static void refuse_choice(const struct twemproxy_file *file, const char *wanted,
                          struct source *source)
{
    const char **names = xcalloc(file->pool_count + 1, sizeof *names);
    for (size_t i = 0; i < file->pool_count; i++)
        names[i] = file->pools[i].name;
    report_unknown(source, 0, "pool", wanted, names);
    free(names);
}

static const struct twemproxy_pool *choose_pool(const struct twemproxy_file *file,
                                                const char *wanted, struct source *source)
{
    const struct twemproxy_pool *chosen = NULL;
    for (size_t i = 0; i < file->pool_count; i++) {
        if (strcmp(file->pools[i].name, wanted) != 0)
            continue;
        if (chosen) {
            report_error(source, file->pools[i].line, "pool \"%s\" is already on line %d", wanted,
                         chosen->line);
            return NULL;
        }
        chosen = &file->pools[i];
    }
    if (!chosen)
        refuse_choice(file, wanted, source);
    return chosen;
}

/* The line that makes it a Redis pool, or 0. */
static int redis_line(const struct twemproxy_pool *pool)
{
    for (size_t i = 0; i < pool->entry_count; i++) {
        const struct twemproxy_entry *entry = &pool->entries[i];
        bool is_redis = false;
        if (strcmp(entry->name, "redis") == 0 && !value_boolean(entry->value, &is_redis) &&
            is_redis)
            return entry->line;
    }
    return 0;
}

static void select_memcached_pools(struct selection *selection, const struct twemproxy_file *file,
                                   struct source *source)
{
    selection->own_ports = true;
    for (const struct twemproxy_pool *pool = file->pools; pool < file->pools + file->pool_count;
         pool++) {
        int line = redis_line(pool);
        if (line)
            report_warning(source, line,
                           "pool \"%s\" is left out: it is a Redis pool, and mcring speaks only "
                           "memcached's protocol",
                           pool->name);
        else
            selection->pools[selection->count++] = pool;
    }
    if (selection->count == 0)
        report_error(source, 0,
                     "every pool is a Redis pool, and mcring speaks only memcached's protocol");
}

/* `wanted` is NULL for all the pools. Returns what translate() does. */
static char *import_pools(const struct twemproxy_file *file, const char *wanted,
                          struct source *source)
{
    struct selection selection = {
        .pools = xcalloc(file->pool_count, sizeof(const struct twemproxy_pool *))};
    if (!wanted && file->pool_count > 1) {
        select_memcached_pools(&selection, file, source);
    } else {
        selection.pools[0] = wanted ? choose_pool(file, wanted, source) : file->pools;
        selection.count = selection.pools[0] != NULL;
    }
    char *text = selection.count ? translate(&selection, source->path, source->report) : NULL;
    free(selection.pools);
    return text;
}

static char *import_file(struct source *source, const char *wanted)
{
    size_t length = 0;
    char *text = file_read(source->path, &length);
    char *result = NULL;
    if (!text) {
        report_unreadable(source, errno);
    } else if (document_is_mcrouters(text, length)) {
        result = mcrouter_import(source, text, length, wanted);
    } else {
        struct twemproxy_file file;
        if (twemproxy_read(&file, source, text, length))
            result = import_pools(&file, wanted, source);
        twemproxy_free(&file);
    }
    free(text);
    return result;
}

int cli_import(int argc, char **argv)
{
    char **operands =
        cli_operands(argc, argv, 2, "import takes one FILE, and then at most one POOL or ROUTE");
    if (!operands)
        return STATUS_USAGE;

    struct config_report report = {0};
    struct source source = {.path = operands[0], .report = &report};
    char *text = import_file(&source, operands[1]);
    int status = text ? STATUS_SUCCESS : STATUS_FAILURE;

    cli_print_report(&report, status == STATUS_SUCCESS);
    if (text)
        fputs(text, stdout);
    free(text);
    return status;
}
