#include "config/validate.h"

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

static void refuse_auto_flush(struct draft *draft, const struct pool_config *pool,
                              const struct pool_config *other, const char *address)
{
    if (pool->auto_flush)
        section_error(&draft->pools[pool - draft->config->pools], "auto_flush",
                      "auto_flush would remove the keys of pool \"%s\", which also uses %s: turn "
                      "it off, or give the pools separate servers",
                      other->name, address);
}

/* Keys are stored as they come, so only their servers keep two ports' keys apart. */
static void check_sharing(struct survey *survey, const struct pool_config *a,
                          const struct pool_config *b, const char *address, int line)
{
    struct source *source = &survey->draft->source;
    const struct config *config = survey->draft->config;
    if (config_source_of(config, a->name) || config_source_of(config, b->name)) {
        report_error(source, line,
                     "pools \"%s\" and \"%s\" both use %s, and a mirror needs servers of its own",
                     a->name, b->name, address);
    } else if (config_has_port(config, a->name) || config_has_port(config, b->name)) {
        if (line_claim(survey->sharers, a->name, line) < 0)
            report_error(
                source, line,
                "pools \"%s\" and \"%s\" both use %s, so the port of \"%s\" could read and "
                "flush the other's keys: give the pools separate servers",
                a->name, b->name, address, config_has_port(config, a->name) ? a->name : b->name);
    } else {
        refuse_auto_flush(survey->draft, a, b, address);
        refuse_auto_flush(survey->draft, b, a, address);
        if (!access_equals(a->access, b->access))
            report_error(source, line,
                         "pools \"%s\" and \"%s\" share their connections to %s: give both the "
                         "same TLS settings and auth_file",
                         a->name, b->name, address);
    }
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
    if (first >= 0)
        check_sharing(survey, &draft->config->pools[first], &draft->config->pools[pool],
                      written->text, line);
}

static void survey_pool(struct survey *survey, size_t index)
{
    struct draft *draft = survey->draft;
    const struct pool_config *pool = &draft->config->pools[index];
    json_object_clear(survey->in_pool);
    json_object_clear(survey->sharers);
    for (size_t i = 0; i < pool->server_count; i++)
        survey_server(survey, index, &pool->servers[i].address, pool->servers[i].line);

    if (pool->discover)
        survey_server(survey, index, &pool->discover->address,
                      section_line(&draft->pools[index], "discover"));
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
