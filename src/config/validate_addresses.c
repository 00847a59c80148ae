#include "config/validate_addresses.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* One spelling for each address, as far as that can be known without DNS. */
static struct address canonical(const struct address *written)
{
    struct address address = *written;
    struct endpoint endpoint;
    if (address_to_endpoint(written, &endpoint)) {
        address_from_endpoint(&address, &endpoint);
        return address;
    }
    for (char *letter = address.host; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    bool local = strcmp(address.host, "localhost") == 0;
    char *text = xasprintf("%s:%u", local ? "127.0.0.1" : address.host, address.port);
    address_parse(&address, text);
    free(text);
    return address;
}

/* Whether a listener is sure to take connections to `target`. Both are canonical. */
static bool covers(const struct address *listener, const struct address *target)
{
    struct endpoint endpoint;
    if (listener->port != target->port)
        return false;
    if (strcmp(listener->host, target->host) == 0)
        return true;
    if (strcmp(listener->host, "0.0.0.0") == 0)
        return strncmp(target->host, "127.", 4) == 0 && address_to_endpoint(target, &endpoint);
    return strcmp(listener->host, "::") == 0 && strcmp(target->host, "::1") == 0;
}

struct survey {
    struct draft *draft;
    struct address listeners[LISTEN_MAX + 1]; /* `listen`, then `admin` */
    size_t listener_count;
    json_t *in_pool;   /* address to line, for the pool at hand */
    json_t *sharers;   /* the pools that the one at hand is known to share a server with */
    json_t *first_use; /* address to the index of the first pool that has it */
};

static void survey_listener(struct survey *survey, const struct address *written, int line)
{
    struct address address = canonical(written);
    for (size_t i = 0; i < survey->listener_count; i++) {
        if (covers(&survey->listeners[i], &address) || covers(&address, &survey->listeners[i])) {
            report_error(&survey->draft->source, line,
                         "the proxy already listens on %s: give %s another port, or remove it",
                         survey->listeners[i].text, written->text);
            return;
        }
    }
    survey->listeners[survey->listener_count++] = address;
}

static void refuse_sharing(struct draft *draft, size_t index, size_t other, const char *address)
{
    const struct pool_config *pool = &draft->config->pools[index];
    if (!pool->auto_flush)
        return;
    report_error(
        &draft->source, section_line(&draft->pools[index], "auto_flush"),
        "auto_flush would remove the keys of pool \"%s\", which also uses %s: turn it off, "
        "or give the pools separate servers",
        draft->config->pools[other].name, address);
}

static void refuse_two_ways_in(struct draft *draft, size_t first, size_t second,
                               const char *address, int line)
{
    const struct pool_config *pools = draft->config->pools;
    if (!access_equals(pools[first].access, pools[second].access))
        report_error(&draft->source, line,
                     "pools \"%s\" and \"%s\" share their connections to %s: give both the same "
                     "TLS settings and auth_file",
                     pools[first].name, pools[second].name, address);
}

/* Keys are stored as they come, so only their servers keep two ports' keys apart. */
static bool refuse_shared_items(struct survey *survey, size_t first, size_t second,
                                const char *address, int line)
{
    const struct config *config = survey->draft->config;
    const char *a = config->pools[first].name;
    const char *b = config->pools[second].name;
    if (!config_has_port(config, a) && !config_has_port(config, b))
        return false;
    if (line_claim(survey->sharers, a, line) < 0)
        report_error(&survey->draft->source, line,
                     "pools \"%s\" and \"%s\" both use %s, so the port of \"%s\" could read and "
                     "flush the other's keys: give the pools separate servers",
                     a, b, address, config_has_port(config, a) ? a : b);
    return true;
}

static bool refuse_shared_mirror(struct draft *draft, size_t first, size_t second,
                                 const char *address, int line)
{
    const char *a = draft->config->pools[first].name;
    const char *b = draft->config->pools[second].name;
    if (!config_source_of(draft->config, a) && !config_source_of(draft->config, b))
        return false;
    report_error(&draft->source, line,
                 "pools \"%s\" and \"%s\" both use %s, and a mirror needs servers of its own", a, b,
                 address);
    return true;
}

static void survey_server(struct survey *survey, size_t pool, const struct address *written,
                          int line)
{
    struct draft *draft = survey->draft;
    struct address address = canonical(written);
    for (size_t i = 0; i < survey->listener_count; i++) {
        /* Only a warning if `listen` is unset: the file may be for `locate` or `plan`. */
        bool by_default =
            line && i == 0 && draft->config->listen_count > 0 && draft->config->listen[0].line == 0;
        if (covers(&survey->listeners[i], &address))
            (by_default ? report_warning : report_error)(
                &draft->source, line,
                "%s is the proxy itself, which listens on %s: give one of them another address "
                "(%s)",
                written->text, survey->listeners[i].text, line ? "see listen" : "see -l");
    }

    int earlier = line_claim(survey->in_pool, address.text, line);
    if (earlier >= 0) {
        report_error(&draft->source, line,
                     "%s is already in this pool" ON_LINE_FORMAT ": list it once, with a weight",
                     written->text, ON_LINE(earlier));
        return;
    }
    int first = line_claim(survey->first_use, address.text, (int)pool);
    if (first >= 0 && !refuse_shared_mirror(draft, (size_t)first, pool, written->text, line) &&
        !refuse_shared_items(survey, (size_t)first, pool, written->text, line)) {
        refuse_sharing(draft, (size_t)first, pool, written->text);
        refuse_sharing(draft, pool, (size_t)first, written->text);
        refuse_two_ways_in(draft, (size_t)first, pool, written->text, line);
    }
}

static void survey_pool(struct survey *survey, size_t index)
{
    struct draft *draft = survey->draft;
    const struct pool_config *pool = &draft->config->pools[index];
    json_object_clear(survey->in_pool);
    json_object_clear(survey->sharers);
    for (size_t i = 0; i < pool->server_count; i++)
        survey_server(survey, index, &pool->servers[i].address, pool->servers[i].line);

    int line = section_line(&draft->pools[index], "discover");
    if (pool->discover && !pool->discover->port)
        report_error(&draft->source, line, "discover takes a DNS name: list a socket as a server");
    else if (pool->discover)
        survey_server(survey, index, pool->discover, line);
}

void validate_addresses(struct draft *draft)
{
    const struct config *config = draft->config;
    struct survey *survey = xcalloc(1, sizeof *survey);
    survey->draft = draft;
    survey->in_pool = allocated(json_object());
    survey->sharers = allocated(json_object());
    survey->first_use = allocated(json_object());

    for (size_t i = 0; i < config->listen_count; i++)
        survey_listener(survey, &config->listen[i].address, config->listen[i].line);
    if (config->admin)
        survey_listener(survey, &config->admin->address, config->admin->line);
    for (size_t i = 0; i < config->pool_count; i++)
        survey_pool(survey, i);

    json_decref(survey->in_pool);
    json_decref(survey->sharers);
    json_decref(survey->first_use);
    free(survey);
}
