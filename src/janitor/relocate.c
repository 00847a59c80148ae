#include "janitor/relocate.h"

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

static uint32_t space_of(const struct relocation *relocation, const struct dumped_key *key)
{
    return layout_space_of(current_view->layout, relocation->pool, key->text, key->length);
}

enum relocation_need relocation_need(const struct relocation *relocation,
                                     const struct dumped_key *key)
{
    const struct pool *pool = relocation->pool;
    uint32_t space = space_of(relocation, key);
    if (space && !pool->config->port_only)
        return RELOCATION_NONE;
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
    const struct watermark *watermark =
        view_watermark(relocation->server, space, key->text, key->length);
    if (watermark && key->cas <= watermark->token)
        return RELOCATION_REMOVE;
    for (size_t i = 0; relocation->first_pass && replica_count > 1 && i < replica_count; i++)
        if (!is_among(replicas[i]->server, previous, previous_count) ||
            view_watermark(replicas[i]->server, space, key->text, key->length))
            return RELOCATION_REPLICATE;
    return RELOCATION_NONE;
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
