#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/mcrouter/document.h"
#include "cli/mcrouter/output.h"
#include "cli/translate.h"
#include "config/file.h"
#include "config/values.h"

static void select_named(json_t *selection, const json_t *pools, const char *wanted,
                         struct source *source)
{
    const char **names = xcalloc(json_array_size(pools) + 1, sizeof *names);
    size_t count = 0;
    FOR_EACH_ELEMENT (pool, pools) {
        names[count++] = words_in(pool, "name");
        if (strcmp(words_in(pool, "name"), wanted) == 0)
            json_array_append(selection, pool);
    }
    if (json_array_size(selection) == 0)
        report_unknown(source, 0, "pool", wanted, names);
    else if (json_array_size(selection) > 1)
        report_error(source, twemproxy_line(json_array_get(selection, 1)),
                     "pool \"%s\" is already on line %d", wanted,
                     twemproxy_line(json_array_get(selection, 0)));
    free(names);
}

/* The line that makes it a Redis pool, or 0. */
static int redis_line(const json_t *pool)
{
    FOR_EACH_ELEMENT (entry, json_object_get(pool, "entries")) {
        bool is_redis = false;
        if (strcmp(words_in(entry, "name"), "redis") == 0 &&
            !value_boolean(words_in(entry, "value"), &is_redis) && is_redis)
            return twemproxy_line(entry);
    }
    return 0;
}

static void select_memcached_pools(json_t *selection, const json_t *pools, struct source *source)
{
    FOR_EACH_ELEMENT (pool, pools) {
        int line = redis_line(pool);
        if (line)
            report_warning(source, line,
                           "pool \"%s\" is left out: it is a Redis pool, and mcring speaks only "
                           "memcached's protocol",
                           words_in(pool, "name"));
        else
            json_array_append(selection, pool);
    }
    if (json_array_size(selection) == 0)
        report_error(source, 0,
                     "every pool is a Redis pool, and mcring speaks only memcached's protocol");
}

/* `wanted` is NULL for all the pools. Returns what translate() does. */
static char *import_twemproxy(struct source *source, const char *text, size_t length,
                              const char *wanted)
{
    json_t *pools = twemproxy_read(source, text, length);
    if (!pools)
        return NULL;
    json_t *selection = allocated(json_array());
    bool own_ports = !wanted && json_array_size(pools) > 1;
    if (wanted)
        select_named(selection, pools, wanted, source);
    else if (own_ports)
        select_memcached_pools(selection, pools, source);
    else
        json_array_extend(selection, pools);
    char *result = source->error_count ? NULL : translate(selection, own_ports, source);
    json_decref(selection);
    json_decref(pools);
    return result;
}

static char *import_file(struct source *source, const char *wanted)
{
    size_t length = 0;
    char *text = file_read(source->path, &length);
    char *result = NULL;
    if (!text)
        report_unreadable(source, errno);
    else if (document_is_mcrouters(text, length))
        result = mcrouter_import(source, text, length, wanted);
    else
        result = import_twemproxy(source, text, length, wanted);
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
