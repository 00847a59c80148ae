#include "cli/mcrouter/routes.h"

#include <string.h>
#include <sys/param.h>

#include "config/values.h"

enum { DEPTH_MAX = 64, STEPS_MAX = 2000000, DEFAULT_FAILOVER_EXPTIME = 60 };

const struct operation mcrouter_operations[] = {
    {"set", OPERATION_WRITES},     {"get", OPERATION_READS},      {"gets", OPERATION_READS},
    {"gat", OPERATION_READS},      {"gats", OPERATION_READS},     {"delete", OPERATION_DELETES},
    {"add", OPERATION_WRITES},     {"replace", OPERATION_WRITES}, {"append", OPERATION_WRITES},
    {"prepend", OPERATION_WRITES}, {"cas", OPERATION_WRITES},     {"incr", OPERATION_WRITES},
    {"decr", OPERATION_WRITES},    {"touch", OPERATION_WRITES},   {NULL, OPERATION_READS},
};

/* Where each of several routes leads. A pool stands for one route to each of its servers. */
struct routes {
    struct visits *list;
    size_t count;
};

/* A route handle, written as an object or as `TYPE|ARGUMENT`. */
struct handle {
    const char *type;
    json_t *object;       /* or NULL */
    const char *argument; /* or NULL */
    int line;
};

static struct routes follow_value(struct router *router, json_t *value, int line);
static struct routes follow_text(struct router *router, const char *text, int line);

/* Handles that name each other can stand for far more routes than the file has bytes. */
static bool take_steps(struct router *router, size_t count, int line)
{
    bool had_room = router->steps <= STEPS_MAX;
    router->steps += count;
    if (router->steps <= STEPS_MAX)
        return true;
    if (had_room)
        document_error(router->document, line, "the routes come to over %d steps", STEPS_MAX);
    return false;
}

static void *keep_array(struct router *router, size_t count, size_t size)
{
    return document_keep(router->document, xcalloc(count, size));
}

static struct routes one_route(struct router *router, struct visits visits)
{
    struct routes routes = {keep_array(router, 1, sizeof visits), 1};
    routes.list[0] = visits;
    return routes;
}

/* A request goes down the first route on one occasion, and down the others on another. */
static struct visits join(struct router *router, struct routes routes, enum occasion first,
                          enum occasion others, int line)
{
    size_t count = 0;
    for (size_t i = 0; i < routes.count; i++)
        count += routes.list[i].count;
    struct visits joined = {keep_array(router, count, sizeof *joined.list), 0};
    for (size_t i = 0; i < routes.count; i++) {
        enum occasion occasion = routes.count == 1 ? VISIT_ALWAYS : i == 0 ? first : others;
        for (size_t j = 0; j < routes.list[i].count; j++) {
            struct visit *visit = &joined.list[joined.count++];
            *visit = routes.list[i].list[j];
            if (occasion > visit->occasion) {
                visit->occasion = occasion;
                visit->line = line;
            }
        }
    }
    return joined;
}

static struct routes follow_member(struct router *router, const struct handle *handle,
                                   const char *name)
{
    if (handle->argument)
        return follow_text(router, handle->argument, handle->line);
    json_t *member = json_object_get(handle->object, name);
    return member ? follow_value(router, member, handle->line) : (struct routes){0};
}

static struct visits only_route(struct router *router, struct routes routes, int line)
{
    if (routes.count > 1)
        document_error(router->document, line,
                       "one route belongs here, not %zu: write PoolRoute|NAME for a pool",
                       routes.count);
    return routes.count == 1 ? routes.list[0] : (struct visits){0};
}

static struct routes routes_to_servers(struct router *router, struct listed_pool pool, int line)
{
    if (!take_steps(router, pool.count, line))
        return (struct routes){0};
    struct routes routes = {keep_array(router, pool.count, sizeof *routes.list), pool.count};
    struct visit *visits = keep_array(router, pool.count, sizeof *visits);
    const struct destination **servers = keep_array(router, pool.count, sizeof *servers);
    for (size_t i = 0; i < pool.count; i++) {
        servers[i] = &pool.servers[i];
        visits[i] = (struct visit){.sharding = {.servers = &servers[i], .count = 1}, .line = line};
        routes.list[i] = (struct visits){&visits[i], 1};
    }
    return routes;
}

/* `pool` is a name, or a definition that has one. */
static struct listed_pool find_pool(struct router *router, const struct handle *handle,
                                    json_t *pool)
{
    const char *name = json_is_object(pool) ? text_in(pool, "name") : json_string_value(pool);
    name = handle->argument ? handle->argument : name;
    if (name)
        return pool_read(router->document, name, json_is_object(pool) ? pool : NULL, handle->line);
    document_error(router->document, handle->line, "%s needs a pool with a name", handle->type);
    return (struct listed_pool){0};
}

static struct routes follow_pool(struct router *router, const struct handle *handle)
{
    return routes_to_servers(router, find_pool(router, handle, handle->object), handle->line);
}

static bool are_plain_and_alike(struct routes children)
{
    const struct visits *first = &children.list[0];
    for (const struct visits *child = first; child < first + children.count; child++) {
        if (child->count != first->count)
            return false;
        for (size_t i = 0; i < child->count; i++)
            if (child->list[i].sharding.count > 1 ||
                child->list[i].occasion != first->list[i].occasion)
                return false;
    }
    return true;
}

/* Each child may be a set of servers. Their first servers then make one sharding, and so on. */
static struct routes spread(struct router *router, struct routes children, const char *function,
                            const json_t *weights, int line)
{
    if (children.count < 2 ||
        value_is_among(function, (const char *const[]){"Latest", "LoadBalancer", NULL}))
        return one_route(router, join(router, children, VISIT_BY_CHANCE, VISIT_BY_CHANCE, line));
    if (!are_plain_and_alike(children)) {
        document_error(router->document, line,
                       "a hash over these routes has no counterpart: each must be one server, or "
                       "a set of replicas like the others");
        return (struct routes){0};
    }
    struct sharding sharding = {.count = children.count};
    sharding_read_hash(&sharding, router->document, function, weights, line);
    struct visits visits = children.list[0];
    for (size_t i = 0; i < visits.count; i++) {
        sharding.servers = keep_array(router, children.count, sizeof(const struct destination *));
        for (size_t j = 0; j < children.count; j++)
            sharding.servers[j] = children.list[j].list[i].sharding.servers[0];
        visits.list[i].sharding = sharding;
        visits.list[i].line = line;
    }
    return one_route(router, visits);
}

/* The part of 0 to `whole` that a pair of numbers covers. */
static double part_covered(const json_t *range, double whole)
{
    double start = json_number_value(json_array_get(range, 0));
    double end = json_number_value(json_array_get(range, 1));
    return (MIN(end, whole) - MAX(start, 0)) / whole;
}

static void follow_shadow(struct router *router, json_t *shadow, struct routes shadowed)
{
    int line = document_line(router->document, shadow);
    document_report_unread(router->document, shadow, "target index_range key_fraction_range");
    const json_t *indexes = json_object_get(shadow, "index_range");
    double share = MAX(part_covered(json_object_get(shadow, "key_fraction_range"), 1), 0) *
                   (indexes ? part_covered(indexes, (double)shadowed.count) : 1);
    json_t *target = json_object_get(shadow, "target");
    if (!target || share <= 0) {
        document_warning(router->document, line,
                         "this shadow is left out: it has no target, or no range of keys");
        return;
    }
    struct visits visits = only_route(router, follow_value(router, target, line), line);
    struct shadow **last = &router->shadows;
    for (size_t i = 0; i < visits.count; i++) {
        while (*last)
            last = &(*last)->next;
        *last = keep_array(router, 1, sizeof **last);
        **last = (struct shadow){visits.list[i].sharding,
                                 shadowed.list[0].list[0].sharding.servers[0], share, line, NULL};
    }
}

static struct routes with_shadows(struct router *router, const struct handle *handle,
                                  struct routes routes)
{
    json_t *shadows = document_member(router->document, handle->object, "shadows", JSON_ARRAY);
    for (size_t i = 0; routes.count && routes.list[0].count && i < json_array_size(shadows); i++)
        follow_shadow(router, json_array_get(shadows, i), routes);
    return routes;
}

static struct routes follow_shadow_route(struct router *router, const struct handle *handle)
{
    return with_shadows(router, handle, follow_member(router, handle, "children"));
}

static const char *hash_named_in(struct router *router, const json_t *object, const char *otherwise)
{
    const json_t *name = document_member(router->document, object, "hash_func", JSON_STRING);
    return name ? json_string_value(name) : otherwise;
}

static struct routes follow_pool_route(struct router *router, const struct handle *handle)
{
    struct listed_pool pool = find_pool(router, handle, json_object_get(handle->object, "pool"));
    struct routes servers =
        with_shadows(router, handle, routes_to_servers(router, pool, handle->line));

    json_t *hash = json_object_get(handle->object, "hash");
    const char *function = json_string_value(hash);
    if (!function) {
        hash = document_member(router->document, handle->object, "hash", JSON_OBJECT);
        document_report_unread(router->document, hash, "hash_func weights");
        function = hash_named_in(router, hash, pool.weights ? "WeightedCh3" : "Ch3");
    }
    const json_t *weights = json_object_get(hash, "weights");
    return spread(router, servers, function, weights ? weights : pool.weights, handle->line);
}

static struct routes follow_hash(struct router *router, const struct handle *handle)
{
    return spread(router, follow_member(router, handle, "children"),
                  hash_named_in(router, handle->object, "Ch3"),
                  json_object_get(handle->object, "weights"), handle->line);
}

static struct routes follow_children(struct router *router, const struct handle *handle,
                                     enum occasion first, enum occasion others)
{
    struct routes children = follow_member(router, handle, "children");
    return one_route(router, join(router, children, first, others, handle->line));
}

static struct routes follow_all(struct router *router, const struct handle *handle)
{
    return follow_children(router, handle, VISIT_ALWAYS, VISIT_ALWAYS);
}

static struct routes follow_any(struct router *router, const struct handle *handle)
{
    return follow_children(router, handle, VISIT_BY_CHANCE, VISIT_BY_CHANCE);
}

static struct routes follow_failover(struct router *router, const struct handle *handle)
{
    return follow_children(router, handle, VISIT_ALWAYS, VISIT_ON_ERROR);
}

static struct routes follow_miss_failover(struct router *router, const struct handle *handle)
{
    struct routes children = follow_member(router, handle, "children");
    if (router->operation->effect == OPERATION_WRITES)
        children.count = MIN(children.count, 1);
    return one_route(router, join(router, children, VISIT_ALWAYS, VISIT_ON_MISS, handle->line));
}

static struct routes follow_failover_with_exptime(struct router *router,
                                                  const struct handle *handle)
{
    int line = handle->line;
    const json_t *exptime =
        document_member(router->document, handle->object, "failover_exptime", JSON_INTEGER);
    struct visits both[2];
    both[0] = only_route(router, follow_member(router, handle, "normal"), line);
    both[1] =
        join(router, follow_member(router, handle, "failover"), VISIT_ALWAYS, VISIT_ALWAYS, line);
    for (size_t i = 0; i < both[1].count; i++)
        both[1].list[i].failover_ttl =
            exptime ? json_integer_value(exptime) : DEFAULT_FAILOVER_EXPTIME;
    return one_route(router,
                     join(router, (struct routes){both, 2}, VISIT_ALWAYS, VISIT_ON_ERROR, line));
}

static bool is_operation(const char *name)
{
    const struct operation *operation = mcrouter_operations;
    while (operation->name && strcmp(operation->name, name) != 0)
        operation++;
    return operation->name;
}

static struct routes follow_operation(struct router *router, const struct handle *handle)
{
    struct document *document = router->document;
    json_t *policies = document_member(document, handle->object, "operation_policies", JSON_OBJECT);
    const char *name;
    json_t *policy;
    json_object_foreach (policies, name, policy)
        if (!is_operation(name))
            document_warning(document, document_line(document, policy),
                             "the route for %s has no counterpart, and is left out", name);

    policy = json_object_get(policies, router->operation->name);
    struct routes chosen = policy ? follow_value(router, policy, handle->line)
                                  : follow_member(router, handle, "default_policy");
    return one_route(router, only_route(router, chosen, handle->line));
}

static struct routes follow_nowhere(struct router *router, const struct handle *handle)
{
    (void)handle;
    return one_route(router, (struct visits){0});
}

/* For a route that passes every request on to the same server. */
static struct routes follow_target(struct router *router, const struct handle *handle)
{
    document_warning(router->document, handle->line,
                     "%s has no counterpart: requests go straight to its target", handle->type);
    return one_route(router,
                     only_route(router, follow_member(router, handle, "target"), handle->line));
}

static const struct {
    const char *name;
    struct routes (*follow)(struct router *router, const struct handle *handle);
    const char *members; /* that need no word of their own; NULL for all */
} types[] = {
    {"Pool", follow_pool, NULL},
    {"PoolRoute", follow_pool_route, "pool hash shadows"},
    {"HashRoute", follow_hash, "children hash_func weights"},
    {"ShadowRoute", follow_shadow_route, "children shadows"},
    {"AllSyncRoute", follow_all, "children"},
    {"AllAsyncRoute", follow_all, "children"},
    {"AllFastestRoute", follow_all, "children"},
    {"AllInitialRoute", follow_all, "children"},
    {"AllMajorityRoute", follow_all, "children"},
    {"LatestRoute", follow_any, NULL},
    {"RandomRoute", follow_any, NULL},
    {"HostIdRoute", follow_any, NULL},
    {"LoadBalancerRoute", follow_any, NULL},
    {"FailoverRoute", follow_failover, "children"},
    {"FailoverWithExptimeRoute", follow_failover_with_exptime, "normal failover failover_exptime"},
    {"MissFailoverRoute", follow_miss_failover, "children"},
    {"OperationSelectorRoute", follow_operation, "default_policy operation_policies"},
    {"PrefixPolicyRoute", follow_operation, "default_policy operation_policies"},
    {"NullRoute", follow_nowhere, NULL},
    {"DevNullRoute", follow_nowhere, NULL},
    {"ErrorRoute", follow_nowhere, NULL},
    {"AsynclogRoute", follow_target, NULL},
    {"LoggingRoute", follow_target, NULL},
    {"ModifyExptimeRoute", follow_target, NULL},
    {"OutstandingLimitRoute", follow_target, NULL},
    {"RateLimitRoute", follow_target, NULL},
};

static const char *why_not_followed(const char *type)
{
    if (strcmp(type, "PrefixSelectorRoute") == 0)
        return "can only be the outermost route";
    if (strcmp(type, "WarmUpRoute") == 0 || strcmp(type, "MigrateRoute") == 0)
        return "has no counterpart: put the route that now holds the keys in its place, and let a "
               "hand-over move them later";
    if (type[0] == '@')
        return "is a macro: import what mcrouter answers to `get __mcrouter__.preprocessed_config`";
    return "is neither a named handle nor a route that has a counterpart, so its keys would land "
           "elsewhere";
}

static struct routes follow_handle(struct router *router, const struct handle *handle)
{
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        if (strcmp(types[i].name, handle->type) != 0)
            continue;
        if (types[i].members)
            document_report_unread(router->document, handle->object, types[i].members);
        return types[i].follow(router, handle);
    }
    document_error(router->document, handle->line, "\"%s\" %s", handle->type,
                   why_not_followed(handle->type));
    return (struct routes){0};
}

/* The caller lowers the depth again if this succeeds. */
static bool descend(struct router *router, int line)
{
    if (router->depth == DEPTH_MAX) {
        document_error(router->document, line, "routes nest over %d deep, or in a circle",
                       DEPTH_MAX);
        router->steps = STEPS_MAX + 1;
    }
    if (!take_steps(router, 1, line))
        return false;
    router->depth++;
    return true;
}

static struct routes follow_text(struct router *router, const char *text, int line)
{
    json_t *named = json_object_get(router->handles, text);
    if (named)
        return follow_value(router, named, line);
    if (!*text || !descend(router, line))
        return (struct routes){0};
    const char *bar = strchrnul(text, '|');
    struct handle handle = {
        .type = document_keep(router->document, allocated(strndup(text, (size_t)(bar - text)))),
        .argument = *bar ? bar + 1 : NULL,
        .line = line,
    };
    struct routes routes = follow_handle(router, &handle);
    router->depth--;
    return routes;
}

static struct routes follow_object(struct router *router, json_t *object, int line)
{
    const char *type = text_in(object, "type");
    const char *name = text_in(object, "name");
    json_t *named = name ? json_object_get(router->handles, name) : NULL;
    if (named && named != object && !type)
        return follow_value(router, named, line);
    if (!type)
        document_error(router->document, line, "a route needs a type");
    else if (named && !json_equal(named, object))
        document_error(router->document, line,
                       "another route is named \"%s\" on line %d, and mcrouter uses just one of "
                       "them: keep that one",
                       name, document_line(router->document, named));
    else
        return follow_handle(router, &(struct handle){type, object, NULL, line});
    return (struct routes){0};
}

static struct routes follow_array(struct router *router, json_t *array, int line)
{
    size_t part_count = json_array_size(array), count = 0;
    struct routes *parts = keep_array(router, part_count, sizeof *parts);
    for (size_t i = 0; i < part_count; i++) {
        parts[i] = follow_value(router, json_array_get(array, i), line);
        count += parts[i].count;
    }
    struct routes all = {keep_array(router, count, sizeof *all.list), 0};
    for (size_t i = 0; i < part_count; i++)
        for (size_t j = 0; j < parts[i].count; j++)
            all.list[all.count++] = parts[i].list[j];
    return all;
}

/* `line` is for a value that has none. */
static struct routes follow_value(struct router *router, json_t *value, int line)
{
    struct routes routes = {0};
    int own_line = document_line(router->document, value);
    line = own_line ? own_line : line;
    if (!descend(router, line))
        return routes;
    if (json_is_string(value))
        routes = follow_text(router, json_string_value(value), line);
    else if (json_is_object(value))
        routes = follow_object(router, value, line);
    else if (json_is_array(value))
        routes = follow_array(router, value, line);
    else
        document_error(router->document, line, "a route must be a string or an object");
    router->depth--;
    return routes;
}

/* Any route may have a name, by which others refer to it. */
static void collect_names(json_t *handles, json_t *value)
{
    const char *name = text_in(value, "name");
    if (name && json_object_get(value, "type") && !json_object_get(handles, name))
        json_object_set(handles, name, value);
    json_t *member;
    json_object_foreach (value, name, member)
        collect_names(handles, member);
    FOR_EACH_ELEMENT (item, value)
        collect_names(handles, item);
}

struct router router_new(struct document *document)
{
    json_t *handles = document_object(document);
    json_t *named = json_object_get(document->root, "named_handles");
    json_object_update(handles, named);
    collect_names(handles, named);
    collect_names(handles, json_object_get(document->root, "route"));
    collect_names(handles, json_object_get(document->root, "routes"));
    return (struct router){.document = document, .handles = handles};
}

struct visits router_follow(struct router *router, json_t *route, const struct operation *operation)
{
    router->operation = operation;
    router->shadows = NULL;
    int line = document_line(router->document, route);
    return only_route(router, follow_value(router, route, line), line);
}
