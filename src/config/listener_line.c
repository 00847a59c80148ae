#include "config/listener_line.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/options.h"
#include "config/values.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"

enum { OPTION_MODE, OPTION_TLS, OPTION_POOL, MODE_MAX = 0777 };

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

static const char *store_option(void *owner, size_t option, const char *value)
{
    struct listener_config *listener = owner;
    if (option == OPTION_MODE)
        return store_mode(listener, value);
    if (option == OPTION_TLS)
        return value_boolean(value, &listener->tls);
    listener->pool = xstrdup(value);
    return value_word(value);
}

static const struct option_set listen_options = {
    (const char *const[]){"mode", "tls", "pool", NULL},
    "address, then pool=, tls= or mode=", store_option};
static const struct option_set admin_options = {(const char *const[]){"mode", "tls", NULL},
                                                "address, then tls= or mode=", store_option};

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
                      const char *text, struct listener_config *listener)
{
    *listener = (struct listener_config){.mode = LISTEN_MODE_UNSET, .line = draft->line};
    size_t errors_before = draft->source.error_count;
    char *copy = xstrdup(text);
    char *options = cut_options(draft, setting, copy);
    draft_read_address(draft, setting, value_unquote(copy), &listener->address);
    if (draft->source.error_count == errors_before) {
        options_close_up(options);
        options_read(draft, setting, set, options, listener);
    }
    free(copy);
    if (draft->source.error_count == errors_before)
        return true;
    free(listener->pool);
    return false;
}

void listener_line_add_listen(struct draft *draft, const char *text)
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

void listener_line_set_admin(struct draft *draft, const char *text)
{
    struct listener_config listener;
    if (read_line(draft, "admin", &admin_options, text, &listener))
        draft->config->admin = memcpy(xmalloc(sizeof listener), &listener, sizeof listener);
}
