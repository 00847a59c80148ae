#include "cli/mcrouter/selectors.h"

#include <stdlib.h>
#include <string.h>

/* An object from routing prefix to route. */
static json_t *routes_by_alias(struct document *document, json_t *routes)
{
    json_t *by_alias = document_object(document);
    json_object_update(by_alias, routes);
    FOR_EACH_ELEMENT (entry, routes) {
        json_t *route = json_object_get(entry, "route");
        json_t *aliases = document_member(document, entry, "aliases", JSON_ARRAY);
        if (!route || !json_string_value(json_array_get(aliases, 0)))
            document_error(document, document_line(document, entry),
                           "each of the routes needs aliases and a route");
        FOR_EACH_ELEMENT (alias, aliases)
            json_object_set(by_alias, json_string_value(alias), route);
    }
    return by_alias;
}

/* Adds the alias, and the start of the patterns for its region's clusters. */
static void add_routing_prefix(json_t *prefixes, const char *alias)
{
    const char *cluster = alias[0] == '/' ? strchr(alias + 1, '/') : NULL;
    if (!cluster)
        return;
    char *pattern = xasprintf("%.*s/*/", (int)(cluster - alias), alias);
    put(prefixes, alias, json_true());
    put(prefixes, pattern, json_true());
    free(pattern);
}

static json_t *choose_among(struct document *document, json_t *routes, const char *wanted,
                            json_t *prefixes)
{
    json_t *by_alias = routes_by_alias(document, routes);
    const char **aliases = xcalloc(json_object_size(by_alias) + 1, sizeof *aliases);
    size_t count = 0;
    const char *alias, *other = NULL;
    json_t *route;
    json_object_foreach (by_alias, alias, route) {
        aliases[count++] = alias;
        add_routing_prefix(prefixes, alias);
        if (!other && !json_equal(route, json_object_get(by_alias, aliases[0])))
            other = alias;
    }

    int line = document_line(document, routes);
    alias = wanted ? wanted : aliases[0];
    route = json_object_get(by_alias, alias);
    if (count == 0)
        document_error(document, line, "routes holds no route");
    else if (!route)
        report_unknown(document->source, line, "routing prefix", wanted, aliases);
    else if (other && !wanted)
        document_error(document, line,
                       "routing prefixes such as %s and %s have no counterpart: after the file, "
                       "name the one that mcrouter has as --route-prefix",
                       aliases[0], other);
    else
        document_warning(document, line,
                         "routing prefixes have no counterpart: a rule refuses keys that start "
                         "with one such as %s, so clients must leave them out",
                         alias);
    free(aliases);
    return route;
}

static json_t *choose_route(struct document *document, const char *wanted, json_t *prefixes)
{
    json_t *root = document->root;
    json_t *route = json_object_get(root, "route");
    json_t *routes = json_object_get(root, "routes");
    json_t *macros = json_object_get(root, "macros");
    document_report_unread(document, root, "pools named_handles route routes macros");
    if (json_object_size(macros) + json_array_size(macros) > 0 || json_is_string(macros))
        document_error(document, document_line(document, macros),
                       "macros are not expanded here: import what mcrouter answers to `get "
                       "__mcrouter__.preprocessed_config`");
    else if (!route == !routes)
        document_error(document, document_line(document, root),
                       "an mcrouter file has either route or routes");
    else if (routes)
        return choose_among(document, routes, wanted, prefixes);
    else if (wanted)
        document_error(document, document_line(document, route),
                       "the file has only this route to import: leave out \"%s\"", wanted);
    else
        add_routing_prefix(prefixes, "/././"); /* the default of --route-prefix */
    return route;
}

/* The route that keys with this prefix would take without it; NULL for the wildcard. */
static json_t *route_behind(json_t *policies, const char *prefix)
{
    for (size_t length = strlen(prefix) - 1; length > 0; length--)
        if (json_object_getn(policies, prefix, length))
            return json_object_getn(policies, prefix, length);
    return NULL;
}

static void add_prefix(struct key_classes *classes, struct document *document,
                       const struct storage *storage, const char *prefix)
{
    size_t i = 0;
    while (i < classes->count && !storage_equals(&classes->list[i].storage, storage))
        i++;
    if (i == classes->count)
        classes->list[classes->count++] = (struct key_class){*storage, document_object(document)};
    put(classes->list[i].prefixes, prefix, json_integer(storage->line));
}

static void read_policies(struct key_classes *classes, struct router *router, json_t *policies,
                          const struct storage *rest)
{
    const struct source *source = router->document->source;
    const char *prefix;
    json_t *route;
    json_object_foreach (policies, prefix, route) {
        if (!*prefix)
            continue;
        size_t errors = source->error_count;
        struct storage storage = storage_of(router, route);
        json_t *shorter = route_behind(policies, prefix);
        struct storage behind = shorter ? storage_of(router, shorter) : *rest;
        if (source->error_count > errors || storage_equals(&storage, &behind))
            continue;
        if (storage.copy_count > 0)
            add_prefix(classes, router->document, &storage, prefix);
        else
            document_error(router->document, storage.line,
                           "this route keeps the keys that start with \"%s\" nowhere, and mcring "
                           "would store them: remove it, and refuse them by a [rule]",
                           prefix);
    }
}

struct key_classes key_classes_read(struct document *document, const char *routing_prefix)
{
    struct key_classes classes = {.routing_prefixes = document_object(document)};
    put(classes.routing_prefixes, "/*/", json_true());
    json_t *wildcard = choose_route(document, routing_prefix, classes.routing_prefixes);
    if (document->source->error_count)
        return classes;
    int line = document_line(document, wildcard);
    struct router router = router_new(document);

    json_t *policies = NULL;
    if (strcmp(words_in(wildcard, "type"), "PrefixSelectorRoute") == 0) {
        document_report_unread(document, wildcard, "policies wildcard");
        policies = document_member(document, wildcard, "policies", JSON_OBJECT);
        json_t *for_every_key = json_object_get(policies, "");
        wildcard = for_every_key ? for_every_key : json_object_get(wildcard, "wildcard");
    }

    size_t most = json_object_size(policies) + 1;
    classes.list = document_keep(document, xcalloc(most, sizeof *classes.list));
    struct storage rest = storage_of(&router, wildcard);
    read_policies(&classes, &router, policies, &rest);
    if (rest.copy_count > 0)
        classes.list[classes.count++] = (struct key_class){rest, document_object(document)};
    else if (classes.count > 0)
        document_warning(document, line, "a key with none of these prefixes gets SERVER_ERROR");
    else if (!document->source->error_count)
        document_error(document, line, "this route stores no key on any server");
    return classes;
}
