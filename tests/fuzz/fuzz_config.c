/* Any file gives either a configuration, or errors that each name the file on one line. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/file.h"
#include "config/load.h"

#define PATH "fuzz.ini"

/* Linked in place of the real one, so that no input opens a file: each holds its own name. */
char *file_read(const char *path, size_t *length)
{
    const char *slash = strrchr(path, '/');
    char *text = xstrdup(slash ? slash + 1 : path);
    *length = strlen(text);
    return text;
}

static void check_messages(char *const *messages, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert(strncmp(messages[i], PATH ":", strlen(PATH ":")) == 0 && !strchr(messages[i], '\n'));
}

static void check_pool(const struct pool_config *pool)
{
    assert(pool->server_count > 0 || pool->discover);
    assert(pool->replicas >= 1 && pool->replicas <= REPLICAS_MAX);
    for (size_t i = 0; i < pool->server_count; i++) {
        char *name = config_server_name(pool, &pool->servers[i]);
        assert(*name);
        free(name);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config_report report = {0};
    struct config *config = config_parse(PATH, (const char *)data, size, &report);
    assert((config != NULL) == (report.error_count == 0));
    check_messages(report.errors, report.error_count);
    check_messages(report.warnings, report.warning_count);
    config_report_free(&report);
    if (!config)
        return 0;

    assert(config->listen_count > 0 && config->pool_count > 0 && config->threads <= THREADS_MAX);
    for (size_t i = 0; i < config->pool_count; i++)
        check_pool(&config->pools[i]);
    config_release(config);
    return 0;
}
