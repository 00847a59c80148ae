#include "janitor/relocate.h"

#include "cluster/owners.h"
#include "job/invalidate.h"
#include "job/repair.h"

static bool is_among(const struct server *server, const struct member *const *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (server_is_same(members[i]->server, server))
            return true;
    return false;
}

static void clear_leftovers(struct job *job, bool strays_too)
{
    bool has_home = false;
    FOR_EACH_PLACE (job) {
        has_home |= place->role == ROLE_HOME && place_is_usable(place);
        bool leftover = place->role == ROLE_ORPHAN ||
                        (place->role == ROLE_STRAY && strays_too && has_home && place->has_item);
        if (leftover && place_is_usable(place))
            job_ask(place, VERB_MD, "");
    }
    job_then(job, job_end);
}

static void clear_gently(struct job *job)
{
    clear_leftovers(job, job->copied && job->source->role == ROLE_STRAY);
}

static void clear_firmly(struct job *job)
{
    clear_leftovers(job, true);
}

static void gather_gently(struct job *job)
{
    gather_item(job, clear_gently);
}

static void gather_firmly(struct job *job)
{
    gather_item(job, clear_firmly);
}

static void begin_gently(struct job *job)
{
    clean_places(job, gather_gently);
}

static void begin_firmly(struct job *job)
{
    clean_places(job, gather_firmly);
}

/* Whether the server was in this very pool. Another pool's may hold keys of other programs. */
static bool served_pool(const struct relocation *relocation, const struct handover *handover)
{
    for (size_t i = 0; i < handover->previous_count; i++) {
        const struct pool *namesake =
            layout_pool_named(handover->previous[i], relocation->pool->config->name);
        if (namesake && pool_has_server(namesake, relocation->server))
            return true;
    }
    for (size_t i = 0; i < handover->forgotten_count; i++)
        if (handover->forgotten[i] == relocation->server)
            return true;
    return pool_has_server(relocation->pool, relocation->server);
}

enum relocation_need relocation_need(const struct relocation *relocation, const char *key,
                                     size_t length)
{
    const struct pool *pool = relocation->pool;
    if (layout_pool_for_key(current_view->layout, key, length) != pool)
        return RELOCATION_NONE;
    struct command command = command_make(VERB_ME, key, length, "");
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    const struct member *homes[REPLICAS_MAX];
    const struct member *previous[HANDOVER_OWNERS_MAX];
    size_t home_count = pool_replicas(pool, pool_position(pool, key, length), homes);
    size_t previous_count = handover_previous_owners(handover, &command, previous);

    if (!is_among(relocation->server, homes, home_count))
        return is_among(relocation->server, previous, previous_count) ||
                       served_pool(relocation, handover)
                   ? RELOCATION_REMOVE
                   : RELOCATION_NONE;
    for (size_t i = 0; relocation->first_pass && home_count > 1 && i < home_count; i++)
        if (!is_among(homes[i]->server, previous, previous_count))
            return RELOCATION_REPLICATE;
    return RELOCATION_NONE;
}

void relocate(const struct relocation *relocation, const char *key, size_t length,
              void (*on_end)(void *context, bool complete))
{
    struct command command = command_make(VERB_ME, key, length, "");
    struct job *job = job_new(current_view, relocation->pool, &command, relocation->server);
    job->on_end = on_end;
    job_start(job, true, relocation->first_pass ? begin_gently : begin_firmly);
}
