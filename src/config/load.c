#include "config/load.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "config/builder.h"
#include "config/file.h"
#include "config/reader.h"

uint64_t config_digest(const char *text, size_t length)
{
    return XXH3_64bits(text, length);
}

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
    builder_start(&draft, path, report);
    reader_run(&draft, text, length);
    struct config *config = builder_finish(&draft);
    if (config) {
        config->digest = config_digest(text, length);
        config->text = allocated(strndup(text, length));
    }
    return config;
}

struct config *config_from_addresses(char *const *servers, size_t server_count, char *const *listen,
                                     size_t listen_count, struct config_report *report)
{
    struct draft draft;
    builder_start(&draft, "command line", report);
    builder_open_section(&draft, "proxy");
    for (size_t i = 0; i < listen_count; i++)
        builder_set(&draft, "listen", listen[i]);
    builder_open_section(&draft, "pool main");
    for (size_t i = 0; i < server_count; i++)
        builder_set(&draft, "server", servers[i]);
    return builder_finish(&draft);
}
