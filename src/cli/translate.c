#include "cli/translate.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/ini_writer.h"
#include "config/values.h"

static const struct {
    const char *name;
    const char *left_out; /* why it has no counterpart; NULL for one that is translated */
} known[] = {
    {"listen", NULL},
    {"redis", NULL},
    {"distribution", NULL},
    {"hash", NULL},
    {"hash_tag", NULL},
    {"timeout", NULL},
    {"servers", NULL},
    {"client_connections",
     "twemproxy ignores it, so there is no limit here either; max_clients sets one"},
    {"auto_eject_hosts", "a down server keeps its keys, unless you set failover"},
    {"server_failure_limit", "mcring judges each server's health itself"},
    {"server_retry_timeout", "a down server is probed about once a second"},
    {"server_connections", "each worker thread has its own connection to a server"},
    {"preconnect", "mcring connects as it needs to"},
    {"backlog", "the system's limit applies"},
    {"tcpkeepalive", "keepalive is always on"},
    {"reuseport", "one process runs several threads instead"},
    {"redis_auth", "it is for Redis"},
    {"redis_db", "it is for Redis"},
};

/* In each, twemproxy's default is first. */
static const char *const distributions[] = {"ketama", "modula", NULL};
static const char *const hashes[] = {"fnv1a_64", "fnv1_64",       "fnv1a_32", "fnv1_32", "md5",
                                     "crc16",    "crc32",         "crc32a",   "hsieh",   "murmur",
                                     "jenkins",  "one_at_a_time", NULL};

struct translation {
    const json_t *pool;
    struct ini_writer ini;
};

struct fleet_entry {
    char *name; /* the one that twemproxy places it by */
    char *setting;
    int line;
};

/* The value of a setting, or NULL. Also makes its line the one that the next error names. */
static const char *look_up(struct translation *to, const char *name)
{
    const char *value = NULL;
    to->ini.draft.line = twemproxy_line(to->pool);
    FOR_EACH_ELEMENT (entry, json_object_get(to->pool, "entries")) {
        if (strcmp(words_in(entry, "name"), name) != 0)
            continue;
        to->ini.draft.line = twemproxy_line(entry);
        if (value) {
            draft_error(&to->ini.draft, "%s is given twice: remove one", name);
            break;
        }
        value = words_in(entry, "value");
    }
    return value;
}

static void open_section(struct translation *to, const char *word, const char *name)
{
    to->ini.draft.line = twemproxy_line(to->pool);
    ini_heading(&to->ini, word, name);
}

/* Cuts `text` at its last `separator`, and returns what followed it or NULL. */
static char *cut_last(char *text, char separator)
{
    char *last = strrchr(text, separator);
    if (last)
        *last++ = '\0';
    return last;
}

/* twemproxy puts no brackets round an IPv6 address. */
static char *bracketed(const char *address)
{
    const char *port = strrchr(address, ':');
    if (strchr("/[", address[0]) || port == strchr(address, ':'))
        return xstrdup(address);
    return xasprintf("[%.*s]%s", (int)(port - address), address, port);
}

/* `ADDRESS`, or `/PATH MODE`. With `own_port`, the listener is to serve this pool alone. */
static void translate_listen(struct translation *to, bool own_port)
{
    const char *listen = look_up(to, "listen");
    if (!listen && own_port)
        draft_error(&to->ini.draft,
                    "pool \"%s\" has no listen, so no client could reach it: add one",
                    words_in(to->pool, "name"));
    if (!listen)
        return;
    char *text = xstrdup(listen);
    const char *mode = text[0] == '/' ? cut_last(text, ' ') : NULL;
    char *address = bracketed(value_trim(text));
    char *pool = value_quote(words_in(to->pool, "name"));
    if (strpbrk(address, BLANKS) || (mode && strpbrk(mode, BLANKS)))
        draft_error(&to->ini.draft, "listen: an address cannot hold a space");
    else
        ini_set_and_free(&to->ini, "listen",
                         xasprintf("%s%s%s%s%s", address, own_port ? " pool=" : "",
                                   own_port ? pool : "", mode ? " mode=" : "", mode ? mode : ""));
    free(pool);
    free(address);
    free(text);
}

/* 0 for an absent setting, since twemproxy takes both as no limit. */
static uint64_t look_up_limit(struct translation *to, const char *name)
{
    const char *text = look_up(to, name);
    uint64_t limit = 0;
    const char *problem = text ? value_count(text, &limit) : NULL;
    if (problem)
        draft_error(&to->ini.draft, "%s: \"%s\" %s", name, text, problem);
    return limit;
}

static void translate_choice(struct translation *to, const char *name, const char *const *choices)
{
    const char *value = look_up(to, name);
    if (!value || value_is_among(value, choices))
        ini_set(&to->ini, name, value ? value : choices[0]);
    else
        report_unknown(&to->ini.draft.source, to->ini.draft.line, name, value, choices);
}

/* Reads `HOST:PORT:WEIGHT [NAME]` or `/PATH:WEIGHT [NAME]`, cutting `text` up. */
static bool read_server(char *text, struct fleet_entry *server)
{
    const char *alias = cut_last(text, ' ');
    const char *weight_text = cut_last(value_trim(text), ':');
    const char *port = text[0] == '/' ? "" : strrchr(text, ':');
    uint64_t weight = 0;
    if (!port || !weight_text || value_count(weight_text, &weight) || !weight ||
        strpbrk(text, BLANKS) || (alias && strpbrk(alias, BLANKS)))
        return false;

    char *address = bracketed(text);
    struct address parsed = {0};
    address_parse(&parsed, address); /* the draft reports a bad one */
    char *usual = config_default_name(DISTRIBUTION_KETAMA, &parsed);
    if (parsed.port == DEFAULT_PORT)
        cut_last(text, ':');
    server->name = alias ? xstrdup(alias) : xasprintf("%s%s", text, text[0] == '/' ? ":" : "");

    bool named = alias || strcmp(server->name, usual) != 0;
    char *name = value_quote(server->name);
    server->setting = xasprintf("%s%s%s%s%s", address, named ? " name=" : "", named ? name : "",
                                weight == 1 ? "" : " weight=", weight == 1 ? "" : weight_text);
    free(name);
    free(usual);
    free(address);
    return true;
}

/* twemproxy's order, which decides modula's slots and ketama's ties. */
static int compare_servers(const void *left, const void *right)
{
    const char *a = ((const struct fleet_entry *)left)->name;
    const char *b = ((const struct fleet_entry *)right)->name;
    return strlen(a) == strlen(b) ? strcmp(a, b) : strlen(a) < strlen(b) ? -1 : 1;
}

static void translate_servers(struct translation *to)
{
    struct fleet_entry *fleet =
        xcalloc(json_array_size(json_object_get(to->pool, "entries")), sizeof *fleet);
    size_t count = 0;
    FOR_EACH_ELEMENT (entry, json_object_get(to->pool, "entries")) {
        if (strcmp(words_in(entry, "name"), "servers") != 0)
            continue;
        char *text = xstrdup(words_in(entry, "value"));
        to->ini.draft.line = fleet[count].line = twemproxy_line(entry);
        if (read_server(value_trim(text), &fleet[count]))
            count++;
        else
            draft_error(&to->ini.draft,
                        "\"%s\" is not HOST:PORT:WEIGHT [NAME] or /PATH:WEIGHT [NAME], with a "
                        "weight of 1 or more",
                        words_in(entry, "value"));
        free(text);
    }

    qsort(fleet, count, sizeof *fleet, compare_servers);
    fputs("# Names, weights and the order of these lines decide where keys go.\n", to->ini.out);
    for (size_t i = 0; i < count; i++) {
        to->ini.draft.line = fleet[i].line;
        ini_set_and_free(&to->ini, "server", fleet[i].setting);
        free(fleet[i].name);
    }
    free(fleet);
}

static void report_untranslated(struct translation *to)
{
    const char *names[ARRAY_LENGTH(known) + 1] = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(known); i++)
        names[i] = known[i].name;

    FOR_EACH_ELEMENT (entry, json_object_get(to->pool, "entries")) {
        const char *name = words_in(entry, "name");
        to->ini.draft.line = twemproxy_line(entry);
        size_t index = 0;
        while (names[index] && strcmp(names[index], name) != 0)
            index++;
        /* It could be a misspelt `hash`, and guessing would empty a cache. */
        if (!names[index])
            report_unknown(&to->ini.draft.source, to->ini.draft.line, "setting", name, names);
        else if (known[index].left_out)
            draft_warning(&to->ini.draft, "%s has no counterpart: %s", name, known[index].left_out);
    }
}

static void refuse_foreign_pool(struct translation *to)
{
    const char *redis = look_up(to, "redis");
    bool is_redis = false;
    if (redis && (value_boolean(redis, &is_redis) || is_redis))
        draft_error(&to->ini.draft,
                    "this is a Redis pool, and mcring speaks only memcached's protocol");

    const char *distribution = look_up(to, "distribution");
    if (distribution && strcmp(distribution, "random") == 0)
        draft_error(&to->ini.draft, "the random distribution gives a key no owner, so there is no "
                                    "placement to keep: list the servers in a new file instead");
}

static void translate_proxy(struct translation *to, const json_t *pools, bool own_ports)
{
    to->pool = json_array_get(pools, 0);
    open_section(to, "proxy", "");
    FOR_EACH_ELEMENT (pool, pools) {
        to->pool = pool;
        translate_listen(to, own_ports);
    }
    fputs("# twemproxy refuses flush_all. With yes, any client can empty every server.\n",
          to->ini.out);
    ini_set(&to->ini, "flush_all", "no");
}

static void translate_pool(struct translation *to)
{
    open_section(to, "pool", words_in(to->pool, "name"));
    translate_choice(to, "distribution", distributions);
    translate_choice(to, "hash", hashes);
    const char *tag = look_up(to, "hash_tag");
    if (tag)
        ini_set_and_free(&to->ini, "hash_tag", value_quote(tag));

    uint64_t timeout = look_up_limit(to, "timeout");
    if (timeout)
        ini_set_and_free(&to->ini, "timeout", xasprintf("%" PRIu64 "ms", timeout));
    else
        draft_warning(&to->ini.draft, "waiting for ever has no counterpart: timeout will be %s",
                      setting_find(SECTION_POOL, "timeout")->preset);
    translate_servers(to);
}

static void for_each_pool(struct translation *to, const json_t *pools,
                          void (*step)(struct translation *to))
{
    FOR_EACH_ELEMENT (pool, pools) {
        to->pool = pool;
        step(to);
    }
}

char *translate(const json_t *pools, bool own_ports, const struct source *source)
{
    struct translation to = {0};
    ini_start(&to.ini, source->path, source->report);
    fputs("# Places keys as the twemproxy pool of the same name does.\n", to.ini.out);

    for_each_pool(&to, pools, refuse_foreign_pool);
    if (!to.ini.draft.source.error_count) {
        for_each_pool(&to, pools, report_untranslated);
        translate_proxy(&to, pools, own_ports);
        for_each_pool(&to, pools, translate_pool);
    }
    return ini_finish(&to.ini, own_ports ? "file" : "pool");
}
