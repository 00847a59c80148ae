#include "config/assign.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/etcd_settings.h"
#include "config/named_file.h"
#include "config/options.h"
#include "config/values.h"
#include "net/network.h"
#include "protocol/longkey.h"

enum { HASHES_MAX = 32, CONDITION_LINES_MAX = 16384 };

struct assignment {
    struct draft *draft;
    const struct setting *setting;
    char *text; /* a copy, which options.h may cut */
    void *field;
};

/* Reports `problem`, if there is one. */
static bool accepted(const struct assignment *to, const char *problem)
{
    if (problem)
        draft_error(to->draft, "%s: \"%s\" %s", to->setting->name, to->text, problem);
    return !problem;
}

static bool takes_off(const struct setting *setting)
{
    return setting->zero && strcmp(setting->zero, "off") == 0;
}

static bool is_duration(const struct setting *setting)
{
    return setting->type == TYPE_DURATION || setting->type == TYPE_POLL;
}

static uint64_t number_of(const struct assignment *to,
                          const char *(*parse)(const char *text, uint64_t *number))
{
    const struct setting *setting = to->setting;
    uint64_t number = 0;
    uint64_t min = 0;
    uint64_t max = 0;
    parse(setting->min, &min);
    parse(setting->max, &max);

    const char *problem = parse(to->text, &number);
    bool zero_is_off = is_duration(setting) && takes_off(setting);
    if (!problem && ((number >= min && number <= max) || (number == 0 && zero_is_off)))
        return number;
    if (problem && !isalpha((unsigned char)to->text[0]))
        accepted(to, problem);
    else
        draft_error(to->draft, "%s must be from %s to %s%s%s%s, not \"%s\"", setting->name,
                    setting->min, setting->max, setting->type == TYPE_POLL ? ", auto" : "",
                    setting->zero ? ", or " : "", setting->zero ? setting->zero : "", to->text);
    return 0;
}

static void assign_choice(const struct assignment *to)
{
    const char *const *choices = to->setting->choices;
    for (unsigned i = 0; choices[i]; i++) {
        if (strcasecmp(choices[i], to->text) == 0) {
            memcpy(to->field, &i, sizeof i);
            return;
        }
    }
    report_unknown(&to->draft->source, to->draft->line, to->setting->name, to->text, choices);
}

static void assign_hash(const struct assignment *to)
{
    const struct hash_function *function = hash_function_find(to->text);
    if (function) {
        *(const struct hash_function **)to->field = function;
        return;
    }
    const char *names[HASHES_MAX + 1] = {0};
    for (size_t i = 0; i < HASHES_MAX && hash_function_at(i); i++)
        names[i] = hash_function_name(hash_function_at(i));
    report_unknown(&to->draft->source, to->draft->line, to->setting->name, to->text, names);
}

static void assign_hash_tag(const struct assignment *to)
{
    const unsigned char *tag = (const unsigned char *)to->text;
    bool valid = isgraph(tag[0]) && isgraph(tag[1]) && !tag[2];
    if (accepted(to, valid ? NULL : "is not two ASCII characters, such as {}"))
        memcpy(to->field, tag, 2);
}

static void assign_word(const struct assignment *to)
{
    char **word = to->field;
    if (!accepted(to, value_word(to->text)))
        return;
    free(*word); /* the default */
    *word = xstrdup(to->text);
}

static char *resolved_path(const struct assignment *to)
{
    const char *base = to->draft->source.path;
    const char *slash = strrchr(base, '/');
    if (to->text[0] == '/' || !slash)
        return xstrdup(to->text);
    return xasprintf("%.*s/%s", (int)(slash - base), base, to->text);
}

/* No message about a secret quotes the setting's text. */
static void assign_secret(const struct assignment *to, const char *hex)
{
    size_t size = 0;
    if (sodium_hex2bin(to->field, HASH_SECRET_SIZE, hex, strlen(hex), BLANKS "\r\n", &size, NULL) !=
            0 ||
        size != HASH_SECRET_SIZE)
        draft_error(to->draft,
                    "%s must hold exactly 32 hex digits: `openssl rand -hex 16` makes some",
                    to->setting->name);
}

static void assign_secret_file(const struct assignment *to)
{
    char *path = draft_pool(to->draft)->hash_key_file = resolved_path(to);
    struct named_file file = named_file_read(to->draft->section, to->setting->name, path);
    if (file.text)
        assign_secret(to, file.text);
    free(file.text);
}

static void assign_discover(const struct assignment *to)
{
    struct discover read;
    const char *problem = value_boolean(to->text, &(bool){false})
                              ? discover_parse(&read, to->text)
                              : "write HOST:PORT, srv:NAME or cluster:HOST:PORT";
    if (problem) {
        draft_error(to->draft, "discover: bad address \"%s\": %s", to->text, problem);
        return;
    }
    if (read.kind == DISCOVER_ADDRESSES && strstr(read.text, ".cfg.") &&
        strstr(read.text, ".cache.amazonaws.com"))
        draft_warning(to->draft,
                      "this name gives one node of an ElastiCache cluster: for all of them, write "
                      "discover = cluster:%s",
                      read.text);
    *(struct discover **)to->field = memcpy(xmalloc(sizeof read), &read, sizeof read);
}

static void warn_of_wildcard(const struct assignment *to)
{
    if (to->text[strlen(to->text) - 1] == '*')
        draft_warning(to->draft, "prefix \"%s\" is matched as it stands: * is not a wildcard",
                      to->text);
}

static void add_prefix(const struct assignment *to)
{
    if (!accepted(to, value_word(to->text)))
        return;
    int earlier = line_claim(to->draft->prefix_lines, to->text, to->draft->line);
    if (earlier >= 0) {
        draft_error(to->draft, "prefix \"%s\" is already on line %d: a prefix picks one pool",
                    to->text, earlier);
        return;
    }
    warn_of_wildcard(to);
    struct pool_config *pool = draft_pool(to->draft);
    pool->prefixes = xreallocarray(pool->prefixes, pool->prefix_count + 1, sizeof *pool->prefixes);
    pool->prefixes[pool->prefix_count++] = xstrdup(to->text);
}

static void add_condition(const struct assignment *to)
{
    struct draft *draft = to->draft;
    struct alternatives *values = to->field;
    enum condition kind = (enum condition)(values - draft_rule(draft)->conditions);
    struct network network;
    if (!accepted(to, kind == CONDITION_CLIENT ? network_parse(&network, to->text)
                                               : value_word(to->text)))
        return;
    /* A rule would not see the rest in a folded key. */
    if (kind == CONDITION_PREFIX && strlen(to->text) > FOLDED_KEY_KEPT) {
        draft_error(draft, "a rule's prefix is %d bytes at most", FOLDED_KEY_KEPT);
        return;
    }
    if (kind == CONDITION_PREFIX)
        warn_of_wildcard(to);
    if (draft->config->rules->condition_count++ == CONDITION_LINES_MAX)
        draft_error(draft, "a file's rules hold %d conditions at most", CONDITION_LINES_MAX);
    values->texts = xreallocarray(values->texts, values->count + 1, sizeof *values->texts);
    values->texts[values->count++] = xstrdup(kind == CONDITION_CLIENT ? network.bits : to->text);
}

static void assign_by_type(const struct assignment *to)
{
    switch (to->setting->type) {
    case TYPE_BOOLEAN:
        accepted(to, value_boolean(to->text, to->field));
        break;
    case TYPE_CHOICE:
        assign_choice(to);
        break;
    case TYPE_COUNT:
        *(unsigned *)to->field = (unsigned)number_of(to, value_count);
        break;
    case TYPE_DURATION:
        *(uint64_t *)to->field = number_of(to, value_duration);
        break;
    case TYPE_POLL:
        *(uint64_t *)to->field =
            strcasecmp(to->text, "auto") == 0 ? BUSY_POLL_AUTO : number_of(to, value_duration);
        break;
    case TYPE_SIZE:
        *(uint64_t *)to->field = number_of(to, value_size);
        break;
    case TYPE_WORD:
        assign_word(to);
        break;
    case TYPE_PATH:
        *(char **)to->field = resolved_path(to);
        break;
    case TYPE_DISCOVER:
        assign_discover(to);
        break;
    case TYPE_HASH:
        assign_hash(to);
        break;
    case TYPE_HASH_TAG:
        assign_hash_tag(to);
        break;
    case TYPE_SECRET:
        assign_secret(to, to->text);
        break;
    case TYPE_SECRET_FILE:
        assign_secret_file(to);
        break;
    case TYPE_ADMIN:
        options_set_admin(to->draft, to->text);
        break;
    case TYPE_MIRROR:
        options_set_mirror(to->draft, to->text);
        break;
    case TYPE_LISTEN:
        options_add_listen(to->draft, to->text);
        break;
    case TYPE_SERVER:
        options_add_server(to->draft, to->text);
        break;
    case TYPE_PREFIX:
        add_prefix(to);
        break;
    case TYPE_ETCD:
        etcd_settings_add_url(to->draft, to->text);
        break;
    case TYPE_CONDITION:
        add_condition(to);
        break;
    }
}

/*
 * Whether `text` is the setting's `off` or `auto`. `no` also means `off`, except for a word or a
 * hash tag, where it is a valid value.
 */
static bool means_zero(const struct setting *setting, const char *text)
{
    if (!takes_off(setting))
        return setting->zero && strcasecmp(text, setting->zero) == 0;
    if (strcasecmp(text, "no") == 0)
        return setting->type != TYPE_WORD && setting->type != TYPE_HASH_TAG;
    return value_is_among(text, (const char *const[]){"off", "none", "false", NULL});
}

void assign(struct draft *draft, const struct setting *setting, const char *value)
{
    void *owner = setting->section == SECTION_POOL   ? (void *)draft_pool(draft)
                  : setting->section == SECTION_RULE ? (void *)draft_rule(draft)
                                                     : draft->config;
    char *copy = xstrdup(value);
    struct assignment to = {draft, setting, value_unquote(copy), (char *)owner + setting->offset};
    bool is_word = setting->type == TYPE_WORD || setting->type == TYPE_MIRROR;
    bool quoted_word = is_word && to.text != copy;

    if (!*to.text)
        draft_error(draft, "%s has no value (one that starts with # or ; needs quotes)",
                    setting->name);
    else if (!value_is_text(to.text))
        draft_error(draft, "%s holds a control character, or bytes that are not UTF-8",
                    setting->name);
    else if (quoted_word || !means_zero(setting, to.text))
        assign_by_type(&to);
    else if (is_duration(setting))
        *(uint64_t *)to.field = 0; /* a duration may have a default to clear */
    free(copy);
}
