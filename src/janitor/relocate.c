#include "janitor/relocate.h"

#include "job/invalidate.h"
#include "job/repair.h"
#include "job/runner.h"
#include "route/own_items.h"

static bool is_among(const struct server *server, const struct member *const *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (server_is_same(members[i]->server, server))
            return true;
    return false;
}

static void clear_leftovers(struct job *job, bool previous_owners_too)
{
    bool has_replica = false;
    bool is_safe = false;
    FOR_EACH_TARGET (job) {
        if (!target_is_usable(target))
            continue;
        has_replica |= target->role == ROLE_REPLICA;
        is_safe |= target->role == ROLE_REPLICA && target->has_item;
        bool gives_up = target->role == ROLE_PREVIOUS_OWNER && previous_owners_too && has_replica &&
                        target->has_item;
        if (gives_up || target->role == ROLE_LEFTOVER)
            job_ask(target, VERB_MD, "");
        job->result.item_lost |= gives_up && job->refused && !is_safe;
    }
}

static void clear_gently(struct job *job)
{
    clear_leftovers(job, job->moved);
}

static void clear_firmly(struct job *job)
{
    clear_leftovers(job, true);
}

static void begin_first_pass(struct job *job)
{
    job_then(job, invalidate_targets, repair_item, clear_gently);
}

static void begin_later_pass(struct job *job)
{
    job_then(job, invalidate_targets, repair_item, clear_firmly);
}

/* No snapshot holds an earlier member without weight, so its server may be gone. */
static bool had_owner(const struct pool *earlier, const struct server *server)
{
    for (size_t i = 0; i < earlier->member_count; i++)
        if (earlier->members[i].weight > 0 && server_is_same(earlier->members[i].server, server))
            return true;
    return false;
}

/* Whether the server was in this very pool. Another pool's may hold keys of other programs. */
static bool served_pool(const struct relocation *relocation, const struct handover *handover)
{
    for (size_t i = 0; i < handover->previous_count; i++) {
        const struct pool *namesake =
            layout_pool_named(handover->previous[i], relocation->pool->config->name);
        if (namesake && had_owner(namesake, relocation->server))
            return true;
    }
    for (size_t i = 0; i < handover->forgotten_count; i++)
        if (handover->forgotten[i] == relocation->server)
            return true;
    return pool_has_server(relocation->pool, relocation->server);
}

static uint32_t space_of(const struct relocation *relocation, const struct dumped_key *key)
{
    return layout_space_of(current_view->layout, relocation->pool, key->text, key->length);
}

static bool is_old_copy(const struct server *server, uint32_t space, const struct dumped_key *key)
{
    const struct watermark *watermark = view_watermark(server, space, key->text, key->length);
    return watermark && key->cas <= watermark->token;
}

static bool is_replica(const struct pool *pool, const struct server *server,
                       const struct dumped_key *key)
{
    const struct member *replicas[REPLICAS_MAX];
    return is_among(server, replicas,
                    pool_replicas(pool, pool_position(pool, key->text, key->length), replicas));
}

static bool has_port(const struct pool *pool)
{
    return pool->config->port_only ||
           config_has_port(current_view->layout->config, pool->config->name);
}

/* Whether a read that goes to `pool` would take the server's item for its own. */
static bool is_read_by(const struct pool *pool, const struct server *server,
                       const struct dumped_key *key)
{
    uint32_t space = layout_space_of(current_view->layout, pool, key->text, key->length);
    if (is_replica(pool, server, key))
        return (!space || has_port(pool)) && !is_old_copy(server, space, key);
    /* A key that has followed its prefix out of the swept pool is for its new pool to move. */
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    const struct member *members[HANDOVER_OWNERS_MAX];
    return !space && is_among(server, members,
                              handover_previous_owners(handover, 0, HANDOVER_LAYOUTS_MAX, space,
                                                       key->text, key->length, members));
}

/*
 * An item does not say which port it came through, and a server may have passed from one pool to
 * another.
 */
static bool is_another_pools(const struct relocation *relocation, const struct dumped_key *key)
{
    const struct layout *layout = current_view->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (pool != relocation->pool && is_read_by(pool, relocation->server, key))
            return true;
    return false;
}

static enum relocation_need need_in_pool(const struct relocation *relocation, uint32_t space,
                                         const struct dumped_key *key)
{
    const struct pool *pool = relocation->pool;
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    const struct member *replicas[REPLICAS_MAX];
    const struct member *previous[HANDOVER_OWNERS_MAX];
    size_t replica_count =
        pool_replicas(pool, pool_position(pool, key->text, key->length), replicas);
    size_t previous_count = handover_previous_owners(handover, 0, HANDOVER_LAYOUTS_MAX, space,
                                                     key->text, key->length, previous);

    if (!is_among(relocation->server, replicas, replica_count))
        return is_among(relocation->server, previous, previous_count) ||
                       served_pool(relocation, handover)
                   ? RELOCATION_REMOVE
                   : RELOCATION_NONE;
    if (is_old_copy(relocation->server, space, key))
        return RELOCATION_REMOVE;
    for (size_t i = 0; relocation->first_pass && replica_count > 1 && i < replica_count; i++)
        if (!is_among(replicas[i]->server, previous, previous_count) ||
            view_watermark(replicas[i]->server, space, key->text, key->length))
            return RELOCATION_REPLICATE;
    return RELOCATION_NONE;
}

enum relocation_need relocation_need(const struct relocation *relocation,
                                     const struct dumped_key *key)
{
    uint32_t space = space_of(relocation, key);
    if (is_own_item(key->text, key->length))
        return RELOCATION_NONE;
    if (space && !has_port(relocation->pool))
        return is_replica(relocation->pool, relocation->server, key) &&
                       is_old_copy(relocation->server, space, key)
                   ? RELOCATION_HIDE
                   : RELOCATION_NONE;
    enum relocation_need need = need_in_pool(relocation, space, key);
    return need != RELOCATION_NONE && is_another_pools(relocation, key) ? RELOCATION_NONE : need;
}

void relocate(const struct relocation *relocation, const struct dumped_key *key, job_callback *done)
{
    struct command command = command_make(VERB_ME, key->text, key->length, "");
    command.space = space_of(relocation, key);
    job_start(&(struct job_order){
        .command = &command,
        .first = relocation->first_pass ? begin_first_pass : begin_later_pass,
        .exclusive = true,
        .extra = relocation->server,
        .done = done,
    });
}
