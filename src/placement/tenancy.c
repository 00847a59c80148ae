#include "placement/tenancy.h"

#include <stdlib.h>

#include "base/alloc.h"

/* A pool's use of one address. */
struct use {
    struct server *server;
    const char *pool;
    uint32_t tenant;
    enum { IN_FORCE, PREVIOUS, WANTED } kind; /* of the placement that it is in */
    int line;                                 /* only for tenancy_refuse() */
};

struct uses {
    struct use *list;
    size_t count;
};

static uint32_t tenant_of(const struct config *config, const char *pool)
{
    const struct pool_config *source = config_source_of(config, pool);
    pool = source ? source->name : pool;
    return config_has_port(config, pool) ? config_pool_space(pool) : 0;
}

bool tenancy_applies(const struct config *config)
{
    for (size_t i = 1; i < config->pool_count; i++)
        if (tenant_of(config, config->pools[i].name) != tenant_of(config, config->pools->name))
            return true;
    return false;
}

static void add(struct uses *uses, struct use use)
{
    if (!use.server || !use.server->machine)
        return;
    uses->list = xreallocarray(uses->list, uses->count + 1, sizeof use);
    uses->list[uses->count++] = use;
}

/* Lower for the one that was there first. */
static uint64_t rank_of(const struct use *use)
{
    return 2 * (use->server->admitted_at - 1) + (use->kind == PREVIOUS);
}

static int by_machine_and_rank(const void *left, const void *right)
{
    const struct use *a = left, *b = right;
    if (a->server->machine != b->server->machine)
        return a->server->machine < b->server->machine ? -1 : 1;
    if (a->line != b->line)
        return a->line - b->line;
    if (rank_of(a) != rank_of(b))
        return rank_of(a) < rank_of(b) ? -1 : 1;
    return (a->server->id > b->server->id) - (a->server->id < b->server->id);
}

static void sort(struct uses *uses)
{
    if (uses->count > 0)
        qsort(uses->list, uses->count, sizeof *uses->list, by_machine_and_rank);
}

/* For sorted uses: how many from `start` on are of one memcached. */
static size_t run_length(const struct uses *uses, size_t start)
{
    size_t end = start;
    while (end < uses->count &&
           uses->list[end].server->machine == uses->list[start].server->machine)
        end++;
    return end - start;
}

/* A server may pass from one tenant to another, which the map does in two changes. */
static bool gives_way_to(const struct use *use, const struct use *other)
{
    if (!use->pool || !other->pool || use->tenant == other->tenant ||
        (use->kind == WANTED) != (other->kind == WANTED))
        return false;
    if (use->server == other->server) /* by `discover`, so neither can have it */
        return use->kind == IN_FORCE && other->kind == IN_FORCE;
    return rank_of(other) <= rank_of(use);
}

/* The first use to which the server gives way, or NULL. */
static const struct use *find_rival(const struct server *server, const struct use *run,
                                    size_t length)
{
    for (const struct use *use = run; use < run + length; use++)
        for (const struct use *other = run; use->server == server && other < run + length; other++)
            if (gives_way_to(use, other))
                return other;
    return NULL;
}

static void bar(struct server *server, const struct use *rival)
{
    char *cause = xasprintf("pool %.40s has the same memcached, at %.60s, and a pool with its own "
                            "port must share no server",
                            rival->pool, rival->server->address.text);
    server_bar(server, cause, rival->server != server && rival->server->admitted_at);
    free(cause);
}

static void review_machine(const struct use *run, size_t length)
{
    /* Barring changes the ranks, so all are judged first. */
    const struct use **rivals = xcalloc(length, sizeof(struct use *));
    bool is_shared = false;
    for (size_t i = 0; i < length; i++)
        is_shared |= run[i].tenant != run->tenant;
    for (size_t i = 0; is_shared && i < length; i++)
        rivals[i] = find_rival(run[i].server, run, length);
    for (size_t i = 0; i < length; i++)
        if (rivals[i])
            bar(run[i].server, rivals[i]);
    const struct server *first = NULL;
    for (size_t i = 0; i < length; i++) {
        struct server *server = run[i].server;
        if (rivals[i])
            continue;
        if (server->admission == ADMISSION_BARRED)
            server_set_admission(server, ADMISSION_SOON);
        if (server->aliases.is_silent || server_has_unproven_address(server))
            continue;
        first = first ? first : server;
        server_share_ledger(server, first);
    }
    /* Otherwise the map would take the memcached out, though another address reaches it. */
    for (size_t i = 0; first && i < length; i++)
        if (run[i].server->aliases.is_silent && server_is_same(run[i].server, first) &&
            !endpoint_equals(&run[i].server->endpoint, &first->endpoint))
            server_set_aside(run[i].server);
    free(rivals);
}

/* Returns whether the layout has its servers' present ledgers. */
static bool visit(struct uses *uses, const struct config *file, const struct layout *layout,
                  struct use use)
{
    bool is_current = true;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        /* A pool that has left the file is no tenant any more. */
        use.pool = config_pool_named(file, pool->config->name) ? pool->config->name : NULL;
        use.tenant = tenant_of(file, pool->config->name);
        for (size_t i = 0; i < pool->node_count; i++) {
            use.server = pool->nodes[i].server;
            is_current &= pool->nodes[i].ledger_id == use.server->ledger->id;
            if (uses)
                add(uses, use);
        }
    }
    return is_current;
}

static bool visit_all(struct uses *uses, const struct snapshot *snapshot)
{
    const struct config *file = snapshot->wanted->config;
    bool is_current = visit(uses, file, snapshot->layout, (struct use){.kind = IN_FORCE});
    is_current &= visit(uses, file, snapshot->wanted, (struct use){.kind = WANTED});
    for (size_t i = 0; i < snapshot->part_count; i++) {
        const struct history *history = &snapshot->parts[i].history;
        for (size_t j = 0; j < history->other_count; j++)
            is_current &= visit(uses, file, history->others[j], (struct use){.kind = PREVIOUS});
    }
    return is_current;
}

bool tenancy_review(const struct snapshot *snapshot)
{
    struct uses uses = {0};
    visit_all(&uses, snapshot);
    sort(&uses);
    for (size_t i = 0; i < uses.count; i += run_length(&uses, i))
        review_machine(uses.list + i, run_length(&uses, i));
    free(uses.list);
    return visit_all(NULL, snapshot);
}

void tenancy_refuse(const struct config *config, struct source *source)
{
    struct uses uses = {0};
    for (const struct pool_config *pool = config->pools; pool < config->pools + config->pool_count;
         pool++) {
        uint32_t tenant = tenant_of(config, pool->name);
        for (size_t i = 0; i < pool->server_count; i++)
            add(&uses, (struct use){server_find(&pool->servers[i].address), pool->name, tenant,
                                    WANTED, pool->servers[i].line});
    }
    sort(&uses);
    for (size_t i = 0, first = 0; i < uses.count; i++) {
        const struct use *use = &uses.list[i];
        if (use->server->machine != uses.list[first].server->machine)
            first = i;
        const struct use *other = &uses.list[first];
        if (use->tenant != other->tenant)
            report_error(source, use->line,
                         "%s is the same memcached as %s on line %d, so pools \"%s\" and \"%s\" "
                         "could read and flush each other's keys: give the pools separate servers",
                         use->server->address.text, other->server->address.text, other->line,
                         other->pool, use->pool);
    }
    free(uses.list);
}
