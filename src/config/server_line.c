#include "config/server_line.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/options.h"
#include "config/values.h"

enum { WEIGHT_MAX = 1000000 };
enum { OPTION_NAME, OPTION_WEIGHT, OPTION_ZONE };

static const char *store_option(void *owner, size_t option, const char *value)
{
    struct server_config *server = owner;
    if (option == OPTION_WEIGHT) {
        const char *problem = value_weight(value, &server->weight);
        if (!problem && server->weight > (uint64_t)WEIGHT_MAX * WEIGHT_UNIT)
            return "is above 1000000: only the ratios matter, so scale the weights down";
        return problem;
    }
    *(option == OPTION_NAME ? &server->name : &server->zone) = xstrdup(value);
    return value_word(value);
}

static const struct option_set server_options = {
    (const char *const[]){"name", "weight", "zone", NULL},
    "address, then name=, weight= or zone=", store_option};

void server_line_add(struct draft *draft, const char *text)
{
    struct server_config server = {.weight = WEIGHT_UNIT, .line = draft->line};
    size_t errors_before = draft->source.error_count;
    char *copy = xstrdup(text);
    options_close_up(copy);

    char *rest = copy + strspn(copy, BLANKS);
    const char *address = value_unquote(strsep(&rest, BLANKS));
    const char *problem = address_parse(&server.address, address);
    if (problem)
        draft_error(draft, "server: bad address \"%s\": %s", address, problem);
    options_read(draft, "server", &server_options, rest, &server);
    free(copy);

    if (draft->source.error_count > errors_before) {
        free(server.name);
        free(server.zone);
        return;
    }
    struct pool_config *pool = draft_pool(draft);
    pool->servers = xreallocarray(pool->servers, pool->server_count + 1, sizeof server);
    pool->servers[pool->server_count++] = server;
}
