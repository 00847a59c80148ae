#include "config/config.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/file.h"
#include "config/reader.h"

struct config *config_load(const char *path, struct config_report *report)
{
    size_t length = 0;
    char *text = file_read(path, &length);
    if (!text) {
        report_unreadable(&(struct source){.path = path, .report = report}, errno);
        return NULL;
    }
    struct config *config = config_parse(path, text, length, report);
    free(text);
    return config;
}

struct config *config_parse(const char *path, const char *text, size_t length,
                            struct config_report *report)
{
    const char *nul = memchr(text, '\0', length);
    if (nul) {
        int line = 1;
        for (const char *byte = text; byte < nul; byte++)
            line += *byte == '\n';
        report_error(&(struct source){.path = path, .report = report}, line,
                     "a NUL byte, so the file is UTF-16 or not text: save it as UTF-8");
        return NULL;
    }
    struct draft draft;
    draft_start(&draft, path, report);
    reader_run(&draft, text, length);
    return draft_finish(&draft);
}

struct config *config_from_addresses(char *const *servers, size_t server_count, char *const *listen,
                                     size_t listen_count, struct config_report *report)
{
    struct draft draft;
    draft_start(&draft, "command line", report);
    draft_open_section(&draft, "proxy");
    for (size_t i = 0; i < listen_count; i++)
        draft_set(&draft, "listen", listen[i]);
    draft_open_section(&draft, "pool main");
    for (size_t i = 0; i < server_count; i++)
        draft_set(&draft, "server", servers[i]);
    return draft_finish(&draft);
}

struct config *config_retain(struct config *config)
{
    config->references++;
    return config;
}

static void pool_config_free(struct pool_config *pool)
{
    for (size_t i = 0; i < pool->server_count; i++) {
        free(pool->servers[i].name);
        free(pool->servers[i].zone);
    }
    for (size_t i = 0; i < pool->prefix_count; i++)
        free(pool->prefixes[i]);
    free(pool->name);
    free(pool->servers);
    free(pool->discover);
    free(pool->placement.hasher.skip_prefix);
    free(pool->prefixes);
}

void config_release(struct config *config)
{
    if (!config || --config->references > 0)
        return;
    for (size_t i = 0; i < config->pool_count; i++)
        pool_config_free(&config->pools[i]);
    free(config->pools);
    free(config->listen);
    free(config->admin);
    free(config->resolv_conf);
    free(config->zone);
    free(config->pid_file);
    free(config->handover_with);
    free(config);
}

char *config_server_name(const struct pool_config *pool, const struct server_config *server)
{
    const struct address *address = &server->address;
    if (server->name)
        return xstrdup(server->name);
    if (pool->placement.distribution == DISTRIBUTION_RING)
        return xstrdup(address->text);

    /* As twemproxy has it: no brackets round IPv6, and a colon after a socket's path. */
    if (address->port == DEFAULT_PORT)
        return xstrdup(address->host);
    if (!address->port)
        return xasprintf("%s:", address->host);
    return xasprintf("%s:%u", address->host, address->port);
}
