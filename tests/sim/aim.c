#include "aim.h"

#include <string.h>

#include "globals.h"
#include "trace.h"

enum { BLIND_WRITES = KIND_FLUSH | KIND_LOCK | KIND_COPY | KIND_DELETE | KIND_WRITE };

/* The first that fits a command's line counts. */
static const struct pattern {
    const char *start;
    const char *part;
    unsigned kind;
} patterns[] = {
    {"", "/roll", 0},
    {"", "/missed ", 0},
    {"add ", "/alias/", KIND_ALIAS_CHECK | KIND_WRITE},
    {"mg ", "/missed/", KIND_LIST_READ},
    {"", "/missed/", KIND_LIST_WRITE},
    {"mg mcring:map:default", " v", KIND_MAP_FETCH},
    {"mg mcring:map:default", "", KIND_MAP_LOOK},
    {"add mcring:map:default", "", KIND_MAP_ADD},
    {"", " mcring:map:default", KIND_MAP_STORE},
    {"ms mcring:absent:", "", 0},
    {"ms mcring:lock:", "", KIND_LOCK},
    {"", " mcring:lock:", 0},
    {"lru_crawler ", "", KIND_LISTING},
    {"flush_all", "", KIND_FLUSH},
    {"md ", " C", KIND_TOKEN_DELETE},
    {"md ", "", KIND_DELETE},
    {"delete ", "", KIND_DELETE},
    {"me ", "", KIND_LOOK},
    {"mg ", " v f t c k", KIND_FETCH},
    {"ms ", " c M", KIND_COPY},
    {"get", "", 0},
    {"{", "", 0},
    {"", ":", KIND_WRITE},
    {"", "", 0},
};

static WORLD struct {
    unsigned kinds;
    unsigned skipped;
    moment_handler *handler;
} aim;

void aim_for(unsigned kinds, unsigned skipped, moment_handler *handler)
{
    aim.kinds = kinds;
    aim.skipped = skipped;
    aim.handler = handler;
}

static unsigned kind_of(const char *line, const char *end)
{
    const struct pattern *pattern = patterns;
    while (strncmp(line, pattern->start, strlen(pattern->start)) != 0 ||
           !memmem(line, (size_t)(end - line), pattern->part, strlen(pattern->part)))
        pattern++;
    return pattern->kind;
}

uint64_t aim_check(struct moment moment)
{
    const char *newline = aim.kinds ? memchr(moment.input, '\n', moment.length) : NULL;
    if (!newline || !(kind_of(moment.input, newline) & aim.kinds) || aim.skipped-- > 0)
        return 0;
    trace_event("thread %u is caught sending s%u: %.*s", moment.thread, moment.server,
                (int)(newline - moment.input), moment.input);
    aim.kinds = 0;
    return aim.handler(&moment);
}

bool moment_has_blind_write(const struct moment *moment)
{
    const char *line = moment->input;
    const char *end = line + moment->length;
    for (const char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));
         line = newline + 1)
        if (kind_of(line, newline) & BLIND_WRITES)
            return true;
    return line != end;
}
