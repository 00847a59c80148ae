#include "config/options.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/values.h"

struct option_set {
    const char *const *names; /* ends with NULL */
    const char *usage;        /* what the line holds one of, then the names */
    /* Stores the option `names[index]`. Returns NULL, or a phrase that can follow its value. */
    const char *(*store)(void *owner, size_t index, const char *value);
};

/* Makes `weight = 2` one word. `name= zone=a` stays two, so that the empty name is noticed. */
static void close_up(char *text)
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

static const char *cut_first_word(char **text)
{
    close_up(*text);
    *text += strspn(*text, BLANKS);
    return value_unquote(strsep(text, BLANKS));
}

/* Stores each word of `text`, which is closed up and gets cut, or reports what is wrong with it. */
static void read_options(struct draft *draft, const char *setting, const struct option_set *set,
                         char *text, void *owner)
{
    unsigned seen = 0; /* a bit for each option */
    for (char *value; (value = strsep(&text, BLANKS));) {
        if (!*value)
            continue;
        const char *name = strsep(&value, "=");
        size_t index = 0;
        while (set->names[index] && strcasecmp(set->names[index], name) != 0)
            index++;

        if (!value) {
            draft_error(draft, "%s: unexpected \"%s\": a line holds one %s", setting, name,
                        set->usage);
        } else if (!set->names[index]) {
            char *what = xasprintf("%s option", setting);
            report_unknown(&draft->source, draft->line, what, name, set->names);
            free(what);
        } else if (seen & 1U << index) {
            draft_error(draft, "%s: %s is given twice: remove one", setting, name);
        } else if (*value && strchr(",;", value[strlen(value) - 1])) {
            draft_error(draft,
                        "%s: %s ends in punctuation: separate options with spaces alone, or quote "
                        "the value",
                        setting, name);
        } else {
            seen |= 1U << index;
            value = value_unquote(value);
            const char *problem = set->store(owner, index, value);
            if (problem)
                draft_error(draft, "%s: %s \"%s\" %s", setting, name, value, problem);
        }
    }
}

enum { WEIGHT_MAX = 1000000 };
enum { OPTION_NAME, OPTION_WEIGHT, OPTION_ZONE };

static const char *store_server_option(void *owner, size_t option, const char *value)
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
    "address, then name=, weight= or zone=", store_server_option};

void options_add_server(struct draft *draft, char *text)
{
    struct server_config server = {.weight = WEIGHT_UNIT, .line = draft->line};
    size_t errors_before = draft->source.error_count;
    const char *address = cut_first_word(&text);
    const char *problem = address_parse(&server.address, address);
    if (problem)
        draft_error(draft, "server: bad address \"%s\": %s", address, problem);
    read_options(draft, "server", &server_options, text, &server);

    if (draft->source.error_count > errors_before) {
        free(server.name);
        free(server.zone);
        return;
    }
    struct pool_config *pool = draft_pool(draft);
    pool->servers = xreallocarray(pool->servers, pool->server_count + 1, sizeof server);
    pool->servers[pool->server_count++] = server;
}

static_assert((int)SHARE_UNIT == (int)WEIGHT_UNIT, "a share is read as a weight is");

static const char *store_share(void *owner, size_t option, const char *value)
{
    (void)option;
    uint64_t share;
    if (value_weight(value, &share) || share > SHARE_UNIT)
        return "is not a number from 0 to 1 with three decimals at most: a quarter is 0.25";
    *(unsigned *)owner = (unsigned)share;
    return NULL;
}

static const struct option_set mirror_options = {(const char *const[]){"share", NULL},
                                                 "pool, then share=", store_share};

void options_set_mirror(struct draft *draft, char *text)
{
    size_t errors_before = draft->source.error_count;
    const char *name = cut_first_word(&text);
    const char *problem = value_word(name);
    if (problem)
        draft_error(draft, "mirror: the pool \"%s\" %s", name, problem);
    unsigned share = SHARE_UNIT;
    read_options(draft, "mirror", &mirror_options, text, &share);

    if (draft->source.error_count == errors_before) {
        draft_pool(draft)->mirror = xstrdup(name);
        draft_pool(draft)->mirror_share = share;
    }
}

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"

enum { OPTION_MODE, OPTION_TLS, OPTION_POOL, OPTION_PROXY_PROTOCOL, MODE_MAX = 0777 };

static const char *store_mode(struct listener_config *listener, const char *value)
{
    unsigned long mode = strtoul(value, NULL, 8);
    if (!*value || value[strspn(value, "01234567")] || mode > MODE_MAX)
        return "is not an octal mode from 0000 to 0777, such as 0660";
    if (listener->address.port)
        return "is only for a unix socket: remove it, or listen on a path";
    listener->mode = (int)mode;
    return NULL;
}

static const char *store_listener_option(void *owner, size_t option, const char *value)
{
    struct listener_config *listener = owner;
    if (option == OPTION_MODE)
        return store_mode(listener, value);
    if (option == OPTION_TLS)
        return value_boolean(value, &listener->tls);
    if (option == OPTION_PROXY_PROTOCOL)
        return value_boolean(value, &listener->proxy_protocol);
    listener->pool = xstrdup(value);
    return value_word(value);
}

static const struct option_set listen_options = {
    (const char *const[]){"mode", "tls", "pool", "proxy_protocol", NULL},
    "address, then pool=, tls=, proxy_protocol= or mode=", store_listener_option};
static const struct option_set admin_options = {
    (const char *const[]){"mode", "tls", NULL},
    "address, then tls= or mode=", store_listener_option};

/* The blanks before the first word that reads `NAME=`, or `NAME =`; or else the end of `text`. */
static char *find_option(char *text)
{
    while (*(text += strcspn(text, BLANKS))) {
        char *word = text + strspn(text, BLANKS);
        char *after = word + strspn(word, LETTERS);
        if (after > word && after[strspn(after, BLANKS)] == '=')
            break;
        text = word;
    }
    return text;
}

static bool has_known_option(char *text)
{
    while (*(text = find_option(text))) {
        text += strspn(text, BLANKS);
        size_t length = strspn(text, LETTERS);
        for (const char *const *name = listen_options.names; *name; name++)
            if (strlen(*name) == length && strncasecmp(*name, text, length) == 0)
                return true;
    }
    return false;
}

/* Ends `text` after its address, and returns the options. A path may hold spaces, and even `=`. */
static char *cut_options(struct draft *draft, const char *setting, char *text)
{
    char *options = find_option(text);
    if (*options && text[0] == '/' && !has_known_option(text)) {
        draft_warning(draft, "%s: \"%s\" is no option, so it is taken as part of the socket's path",
                      setting, options + strspn(options, BLANKS));
        return options + strlen(options);
    }
    if (*options)
        *options++ = '\0';
    return options;
}

static bool read_line(struct draft *draft, const char *setting, const struct option_set *set,
                      char *text, struct listener_config *listener)
{
    *listener = (struct listener_config){.mode = LISTEN_MODE_UNSET, .line = draft->line};
    char *options = cut_options(draft, setting, text);
    const char *address = value_unquote(text);
    const char *problem = value_boolean(address, &(bool){false})
                              ? address_parse(&listener->address, address)
                              : "write HOST:PORT";
    if (problem) {
        draft_error(draft, "%s: bad address \"%s\": %s", setting, address, problem);
        return false;
    }
    size_t errors_before = draft->source.error_count;
    close_up(options);
    read_options(draft, setting, set, options, listener);
    if (draft->source.error_count == errors_before)
        return true;
    free(listener->pool);
    return false;
}

void options_add_listen(struct draft *draft, char *text)
{
    struct config *config = draft->config;
    struct listener_config listener;
    if (config->listen_count == LISTEN_MAX) {
        draft_error(draft, "listen takes %d addresses at most: 0.0.0.0 covers every interface",
                    LISTEN_MAX);
    } else if (read_line(draft, "listen", &listen_options, text, &listener)) {
        config->listen = xreallocarray(config->listen, config->listen_count + 1, sizeof listener);
        config->listen[config->listen_count++] = listener;
    }
}

void options_set_admin(struct draft *draft, char *text)
{
    struct listener_config listener;
    if (read_line(draft, "admin", &admin_options, text, &listener))
        draft->config->admin = memcpy(xmalloc(sizeof listener), &listener, sizeof listener);
}
