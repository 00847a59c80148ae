#include "cli/mcrouter/storage.h"

#include <string.h>
#include <sys/param.h>

enum { USUAL_FAILOVER_TTL = 60, FAILOVER_TTL_MAX = 30 * 24 * 3600 };

static bool sharding_has(const struct sharding *sharding, const struct destination *server)
{
    for (size_t i = 0; i < sharding->count; i++)
        if (strcmp(sharding->servers[i]->address, server->address) == 0)
            return true;
    return false;
}

bool storage_has(const struct storage *storage, const struct destination *server)
{
    for (size_t i = 0; i < storage->copy_count; i++)
        if (sharding_has(&storage->copies[i], server))
            return true;
    return false;
}

static bool has_all(const struct storage *storage, const struct sharding *sharding)
{
    for (size_t i = 0; i < sharding->count; i++)
        if (!storage_has(storage, sharding->servers[i]))
            return false;
    return true;
}

/* Whether the sharding takes every key to one of its copies. */
static bool leads_to_copy(const struct storage *storage, const struct sharding *sharding)
{
    for (size_t i = 0; i < storage->copy_count; i++)
        if (sharding_equals(&storage->copies[i], sharding))
            return true;
    return storage->copy_count && storage->copies[0].count == 1 && has_all(storage, sharding);
}

/* Whether a request is sure to get to a key's copy, if only by asking every server. */
static bool reaches(struct visits visits, const struct sharding *copy)
{
    size_t asked = 0;
    for (size_t i = 0; i < copy->count && asked == i; i++) {
        struct sharding one = {.servers = &copy->servers[i], .count = 1};
        for (size_t j = 0; j < visits.count && asked == i; j++) {
            if (visits.list[j].occasion > VISIT_ON_MISS)
                continue;
            if (sharding_equals(&visits.list[j].sharding, copy))
                return true;
            asked += sharding_equals(&visits.list[j].sharding, &one);
        }
    }
    return asked == copy->count;
}

static size_t count_reached(const struct storage *storage, struct visits visits)
{
    size_t count = 0;
    for (size_t i = 0; i < storage->copy_count; i++)
        count += reaches(visits, &storage->copies[i]);
    return count;
}

static bool is_replicable(const struct sharding *sharding, size_t count)
{
    return sharding->count == count &&
           (count == 1 || (sharding->distribution == DISTRIBUTION_CH3 && !sharding->weights));
}

static void add_copy(struct storage *storage, struct document *document, const struct visit *visit)
{
    const struct sharding *first = &storage->copies[0];
    if (storage->copy_count == REPLICAS_MAX)
        document_error(document, visit->line,
                       "this keeps over %d copies of a key, which is the most", REPLICAS_MAX);
    else if (storage->copy_count > 0 &&
             !(is_replicable(first, first->count) && is_replicable(&visit->sharding, first->count)))
        document_error(document, visit->line,
                       "pools \"%s\" and \"%s\" both get every key, which has a counterpart only "
                       "if they are of one size, and use Ch3 without weights",
                       first->servers[0]->pool, visit->sharding.servers[0]->pool);
    else
        storage->copies[storage->copy_count++] = visit->sharding;
}

static void add_failover(struct storage *storage, struct document *document,
                         const struct visit *visit, const struct operation *operation)
{
    if (operation == mcrouter_operations && storage->copy_count == 1 &&
        storage->copies[0].count > 1 && !storage->failover_ttl)
        storage->failover_ttl = visit->failover_ttl > 0 ? MIN(visit->failover_ttl, FAILOVER_TTL_MAX)
                                                        : USUAL_FAILOVER_TTL;

    const char *pool = visit->sharding.servers[0]->pool;
    if (storage->failover_ttl)
        document_warning(document, visit->line,
                         "while a server is down, the next one of its own pool stands in, and not "
                         "the one that this route picks from pool \"%s\"",
                         pool);
    else
        document_warning(document, visit->line,
                         "the spare servers of pool \"%s\" are left out: in mcring, only a server "
                         "that has keys of its own stands in, by replicas or failover",
                         pool);
}

static void check_visit(struct storage *storage, struct document *document,
                        const struct visit *visit, const struct operation *operation,
                        bool finds_key)
{
    const char *pool = visit->sharding.servers[0]->pool;
    if (leads_to_copy(storage, &visit->sharding) ||
        (finds_key && visit->occasion != VISIT_ON_ERROR && has_all(storage, &visit->sharding)))
        return;
    if (visit->occasion == VISIT_ON_ERROR && storage->copy_count > 0)
        add_failover(storage, document, visit, operation);
    else if (operation == mcrouter_operations)
        document_error(document, visit->line,
                       "this route gives a key no fixed server in pool \"%s\", so there is no "
                       "placement to keep",
                       pool);
    else
        document_error(document, visit->line,
                       "%s goes to pool \"%s\" otherwise than set does, and mcring sends all of a "
                       "key's requests to the same servers",
                       operation->name, pool);
}

/* Each operation may have shadows of its own. */
static void add_shadows(struct storage *storage, struct shadow *met)
{
    for (struct shadow *next; met; met = next) {
        next = met->next;
        met->next = NULL;
        struct shadow **last = &storage->shadows;
        while (*last &&
               !((*last)->line == met->line && sharding_equals(&(*last)->target, &met->target)))
            last = &(*last)->next;
        *last = *last ? *last : met;
    }
}

/* Reads go to a key's first replica, and the one that gets only writes may be cold or far away. */
static void order_copies(struct storage *storage, struct document *document, struct visits gets)
{
    size_t read = 0;
    for (size_t i = 0; i < gets.count; i++) {
        for (size_t j = read; j < storage->copy_count; j++) {
            struct sharding copy = storage->copies[j];
            if (!sharding_has(&gets.list[i].sharding, copy.servers[0]))
                continue;
            storage->copies[j] = storage->copies[read];
            storage->copies[read++] = copy;
        }
    }
    for (size_t j = read; read > 0 && j < storage->copy_count; j++)
        document_warning(document, storage->line,
                         "mcring may read from pool \"%s\", which this route only writes to",
                         storage->copies[j].servers[0]->pool);
}

static const char *with_name(struct document *document, const char *list, const char *name)
{
    return document_keep(document, xasprintf("%s%s%s", list, *list ? ", " : "", name));
}

static void check_operations(struct storage *storage, struct router *router, json_t *route)
{
    struct document *document = router->document;
    size_t errors = document->source->error_count;
    const char *dropped = "", *partial = "";
    for (const struct operation *operation = mcrouter_operations;
         operation->name && document->source->error_count == errors; operation++) {
        struct visits visits = router_follow(router, route, operation);
        add_shadows(storage, router->shadows);
        if (operation == &mcrouter_operations[1])
            order_copies(storage, document, visits);
        size_t reached = count_reached(storage, visits);
        for (size_t i = 0; i < visits.count && document->source->error_count == errors; i++)
            check_visit(storage, document, &visits.list[i], operation,
                        reached > 0 && operation->effect != OPERATION_WRITES);
        if (visits.count == 0 && storage->copy_count > 0)
            dropped = with_name(document, dropped, operation->name);
        else if (operation->effect != OPERATION_READS && reached < storage->copy_count)
            partial = with_name(document, partial, operation->name);
    }
    if (*dropped)
        document_warning(document, storage->line,
                         "mcring carries out what this route sends to no server: %s", dropped);
    if (*partial)
        document_warning(document, storage->line,
                         "mcring takes to every replica what this route sends only to some: %s",
                         partial);
}

struct storage storage_of(struct router *router, json_t *route)
{
    struct document *document = router->document;
    struct storage storage = {.line = document_line(document, route)};
    if (!route)
        return storage;
    size_t errors = document->source->error_count;
    struct visits sets = router_follow(router, route, mcrouter_operations);
    for (size_t i = 0; i < sets.count && document->source->error_count == errors; i++)
        if (sets.list[i].occasion == VISIT_ALWAYS &&
            !leads_to_copy(&storage, &sets.list[i].sharding))
            add_copy(&storage, document, &sets.list[i]);
    if (document->source->error_count == errors)
        check_operations(&storage, router, route);
    return storage;
}

bool storage_equals(const struct storage *a, const struct storage *b)
{
    if (a->copy_count != b->copy_count || a->failover_ttl != b->failover_ttl)
        return false;
    for (size_t i = 0; i < a->copy_count; i++)
        if (!sharding_equals(&a->copies[i], &b->copies[i]))
            return false;
    const struct shadow *left = a->shadows, *right = b->shadows;
    for (; left && right; left = left->next, right = right->next)
        if (!sharding_equals(&left->target, &right->target) || left->share != right->share)
            return false;
    return !left && !right;
}
