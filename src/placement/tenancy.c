#include "placement/tenancy.h"

#include <stdlib.h>

#include "base/alloc.h"

/* A pool's use of one machine. */
struct claim {
    uint64_t place; /* the hash of its endpoint */
    uint32_t tenant;
    bool is_member; /* and not only a previous owner */
    const struct pool *pool;
    struct server *server;
};

struct survey {
    const struct server *moving; /* or NULL */
    uint64_t destination;
    struct claim *claims;
    size_t count;
};

/* Pools without a port are one tenant, since the same clients reach them all. */
static uint32_t tenant_of(const struct layout *layout, const struct pool *pool)
{
    const struct pool *source = pool->mirror_of ? pool->mirror_of : pool;
    return config_has_port(layout->config, source->config->name) ? source->space : 0;
}

static void add_claim(struct survey *survey, struct claim claim, struct server *server)
{
    if (server != survey->moving && !server->endpoint_version)
        return;
    claim.server = server;
    claim.place = server == survey->moving ? survey->destination : server->endpoint_hash;
    survey->claims = xreallocarray(survey->claims, survey->count + 1, sizeof claim);
    survey->claims[survey->count++] = claim;
}

static int by_place(const void *left, const void *right)
{
    const struct claim *a = left, *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return (a->pool > b->pool) - (a->pool < b->pool);
}

static void gather_claims(struct survey *survey, const struct snapshot *snapshot)
{
    const struct layout *layout = snapshot->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        struct claim claim = {.tenant = tenant_of(layout, pool), .is_member = true, .pool = pool};
        for (size_t i = 0; i < pool->member_count; i++)
            add_claim(survey, claim, pool->members[i].server);
        const struct handover *handover = &snapshot->handovers[pool->index];
        claim.is_member = false;
        for (size_t i = 0; i < handover->server_count; i++)
            if (!snapshot_is_member(snapshot, handover->servers[i]))
                add_claim(survey, claim, handover->servers[i]);
    }
    if (survey->count > 0)
        qsort(survey->claims, survey->count, sizeof *survey->claims, by_place);
}

/* `first` is the first claim to that place. A previous owner gives way to a member. */
static const struct claim *rival_of(const struct claim *claim, const struct claim *first,
                                    const struct claim *end)
{
    for (const struct claim *other = first; other < end && other->place == claim->place; other++)
        if (other->tenant != claim->tenant && other->is_member)
            return other;
    return NULL;
}

static void bar(const struct claim *claim, const struct claim *rival)
{
    char *cause = xasprintf("pools %s and %s both lead to it, and a pool with its own port must "
                            "share no server",
                            (claim < rival ? claim : rival)->pool->config->name,
                            (claim < rival ? rival : claim)->pool->config->name);
    server_bar(claim->server, cause);
    free(cause);
}

/* Those that it bars get the returned number as their `barred_in`. */
static uint64_t bar_shared(const struct snapshot *snapshot, struct survey survey)
{
    static uint64_t round;
    round++;
    if (snapshot->layout->pool_count > 1)
        gather_claims(&survey, snapshot);
    for (size_t i = 0, first = 0; i < survey.count; i++) {
        const struct claim *claim = &survey.claims[i];
        if (claim->place != survey.claims[first].place)
            first = i;
        const struct claim *rival =
            rival_of(claim, &survey.claims[first], survey.claims + survey.count);
        if (rival) {
            bar(claim, rival);
            claim->server->barred_in = round;
        }
    }
    free(survey.claims);
    return round;
}

void tenancy_review(const struct snapshot *snapshot)
{
    uint64_t round = bar_shared(snapshot, (struct survey){0});
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (snapshot->servers[i]->barred_in != round)
            server_unbar(snapshot->servers[i]);
}

void tenancy_move(const struct snapshot *snapshot, struct server *server,
                  const struct endpoint *endpoint)
{
    bar_shared(snapshot,
               (struct survey){.moving = server, .destination = server_hash_endpoint(endpoint)});
    server_set_endpoint(server, endpoint);
    tenancy_review(snapshot);
}
