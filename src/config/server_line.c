#include "config/server_line.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/values.h"

enum { WEIGHT_MAX = 1000000 };
enum option { OPTION_NAME, OPTION_WEIGHT, OPTION_ZONE, OPTION_COUNT };

static const char *const option_names[] = {"name", "weight", "zone", NULL};

/* Makes `weight = 2` one word. `name= zone=a` stays two, so that the empty name is noticed. */
static void close_up_options(char *text)
{
    char *end = text;
    for (const char *next = text; *next;) {
        const char *word = next + strspn(next, BLANKS);
        bool after_sign = end > text && end[-1] == '=' && word[strcspn(word, BLANKS "=")] != '=';
        if (*word && (*word == '=' || after_sign))
            next = word;
        *end++ = *next++;
    }
    *end = '\0';
}

static const char *store_option(struct server_config *server, enum option option, const char *value)
{
    if (option == OPTION_WEIGHT) {
        const char *problem = value_weight(value, &server->weight);
        if (!problem && server->weight > (uint64_t)WEIGHT_MAX * WEIGHT_UNIT)
            return "is above 1000000: only the ratios matter, so scale the weights down";
        return problem;
    }
    *(option == OPTION_NAME ? &server->name : &server->zone) = xstrdup(value);
    return value_word(value);
}

static void read_option(struct draft *draft, struct server_config *server, char *word, bool *seen)
{
    char *value = strchr(word, '=');
    if (!value) {
        draft_error(draft,
                    "server: unexpected \"%s\": a line holds one address, then name=, weight= or "
                    "zone=",
                    word);
        return;
    }
    *value++ = '\0';
    enum option option = OPTION_NAME;
    while (option < OPTION_COUNT && strcasecmp(option_names[option], word) != 0)
        option++;

    if (option == OPTION_COUNT) {
        report_unknown(&draft->source, draft->line, "server option", word, option_names);
    } else if (seen[option]) {
        draft_error(draft, "server: %s is given twice: remove one", word);
    } else if (*value && strchr(",;", value[strlen(value) - 1])) {
        draft_error(draft,
                    "server: %s ends in punctuation: separate options with spaces alone, or quote "
                    "the value",
                    word);
    } else {
        seen[option] = true;
        value = value_unquote(value);
        const char *problem = store_option(server, option, value);
        if (problem)
            draft_error(draft, "server: %s \"%s\" %s", word, value, problem);
    }
}

void server_line_add(struct draft *draft, const char *text)
{
    struct server_config server = {.weight = WEIGHT_UNIT, .line = draft->line};
    size_t errors_before = draft->source.error_count;
    char *copy = xstrdup(text);
    close_up_options(copy);

    char *rest = NULL;
    char *word = strtok_r(copy, BLANKS, &rest);
    const char *address = word ? value_unquote(word) : "";
    const char *problem = address_parse(&server.address, address);
    if (problem)
        draft_error(draft, "server: bad address \"%s\": %s", address, problem);
    bool seen[OPTION_COUNT] = {0};
    while ((word = strtok_r(NULL, BLANKS, &rest)))
        read_option(draft, &server, word, seen);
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
