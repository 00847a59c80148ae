#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/translate.h"
#include "config/suggest.h"

static void refuse_choice(const struct twemproxy_file *file, const char *wanted,
                          struct source *source)
{
    const char **names = xcalloc(file->pool_count + 1, sizeof *names);
    for (size_t i = 0; i < file->pool_count; i++)
        names[i] = file->pools[i].name;
    if (wanted) {
        report_unknown(source, 0, "pool", wanted, names);
    } else {
        char *list = suggest_all(names);
        report_error(source, 0, "there are %zu pools, so name one after the file; %s",
                     file->pool_count, list);
        free(list);
    }
    free(names);
}

/* `wanted` may be NULL when the file has one pool. */
static const struct twemproxy_pool *choose_pool(const struct twemproxy_file *file,
                                                const char *wanted, struct source *source)
{
    if (!wanted && file->pool_count == 1)
        return file->pools;
    const struct twemproxy_pool *chosen = NULL;
    for (size_t i = 0; wanted && i < file->pool_count; i++) {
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

int cli_import(int argc, char **argv)
{
    char **operands = cli_operands(&argc, argv);
    if (!operands)
        return STATUS_USAGE;
    if (argc < 1 || argc > 2)
        return cli_usage_error("import takes FILE.yml, and then at most one POOL");

    struct config_report report = {0};
    struct source source = {.path = operands[0], .report = &report};
    struct twemproxy_file file;
    const struct twemproxy_pool *pool =
        twemproxy_read(&file, &source) ? choose_pool(&file, operands[1], &source) : NULL;
    char *text = pool ? translate(pool, source.path, &report) : NULL;
    int status = text ? STATUS_SUCCESS : STATUS_FAILURE;

    cli_print_report(&report, status == STATUS_SUCCESS);
    if (text)
        fputs(text, stdout);
    free(text);
    twemproxy_free(&file);
    return status;
}
