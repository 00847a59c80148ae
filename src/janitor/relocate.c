#include "janitor/relocate.h"

#include "backend/own.h"
#include "job/copylock.h"
#include "job/invalidate.h"
#include "job/repair.h"
#include "job/runner.h"

static bool is_among(const struct server *server, const struct member *const *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (server_is_same(members[i]->server, server))
            return true;
    return false;
}

/* Without the copy lock, an item that is at both may be halfway through another proxy's move. */
static void clear_previous_owners(struct job *job)
{
    if (!copylock_still_permits(job))
        return;
    bool has_replica = false;
    bool is_safe = false;
    FOR_EACH_TARGET (job) {
        if (!target_is_usable(target))
            continue;
        has_replica |= target->role == ROLE_REPLICA;
        is_safe |= target->role == ROLE_REPLICA && target->has_item;
        bool gives_up = target->role == ROLE_PREVIOUS_OWNER && has_replica && target->has_item &&
                        (is_safe || job->refused || job->item.is_uncopyable);
        if (gives_up)
            job_ask(target, VERB_MD, "");
        job->result.item_lost |= gives_up && job->refused && !is_safe;
    }
}

static void begin(struct job *job)
{
    job_then(job, invalidate_targets, repair_item, clear_previous_owners);
    if (job->may_copy)
        job_then(job, copylock_try);
}

static uint32_t space_of(const struct relocation *relocation, const struct dumped_key *key)
{
    return layout_space_of(current_view->layout, relocation->pool, key->text, key->length);
}

static bool has_port(const struct pool *pool)
{
    return pool->config->port_only ||
           config_has_port(current_view->layout->config, pool->config->name);
}

/* Only what the server has owned is touched, since other programs may keep keys there too. */
enum relocation_need relocation_need(const struct relocation *relocation,
                                     const struct dumped_key *key)
{
    const struct pool *pool = relocation->pool;
    uint32_t space = space_of(relocation, key);
    if (is_own_item(key->text, key->length) || (space && !has_port(pool)))
        return RELOCATION_NONE;
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    const struct member *replicas[REPLICAS_MAX];
    const struct member *previous[HANDOVER_OWNERS_MAX];
    size_t replica_count =
        pool_replicas(pool, pool_position(pool, key->text, key->length), replicas);
    size_t previous_count =
        handover_previous_owners(handover, space, key->text, key->length, previous);
    if (!is_among(relocation->server, previous, previous_count))
        return RELOCATION_NONE;
    if (!is_among(relocation->server, replicas, replica_count))
        return RELOCATION_REMOVE;
    for (size_t i = 0; relocation->fills_replicas && i < replica_count; i++)
        if (handover->previous_count > 1 ? replica_count > 1
                                         : !is_among(replicas[i]->server, previous, previous_count))
            return RELOCATION_REPLICATE;
    return RELOCATION_NONE;
}

void relocate(const struct relocation *relocation, const struct dumped_key *key, job_callback *done)
{
    struct command command = command_make(VERB_ME, key->text, key->length, "");
    command.space = space_of(relocation, key);
    job_start(&(struct job_order){
        .command = &command,
        .first = begin,
        .exclusive = true,
        .done = done,
    });
}
