#include "map/relocate.h"

#include "backend/own.h"
#include "job/copylock.h"
#include "job/invalidate.h"
#include "job/repair.h"
#include "job/runner.h"
#include "placement/gains.h"

/* By then a brief lock has expired, and an item that was being refilled has been replaced. */
#define UNCOPYABLE_PATIENCE (5 * SECOND)

static bool is_at_replica(const struct job *job)
{
    FOR_EACH_TARGET (job)
        if (target->role == ROLE_REPLICA && target_is_usable(target) && target->has_item)
            return true;
    return false;
}

static void count_losses(struct job *job)
{
    FOR_EACH_TARGET (job)
        job->result.item_lost |=
            target_replied(target, REPLY_HD) && job->item.is_refused && !is_at_replica(job);
}

/*
 * By its token and within the lease, or a sweeper that has stalled could delete it after a
 * rollback. Without the copy lock, an item that is at both may be halfway through another proxy's
 * move.
 */
static void delete_leftovers(struct job *job)
{
    FOR_EACH_TARGET (job)
        if (target_replied(target, REPLY_ME) && copylock_still_permits(job))
            job_delete_version(target, target->fields.cas, "");
    job_then(job, count_losses);
}

static void look_at_leftovers(struct job *job)
{
    bool is_given_up =
        job->item.is_uncopyable && clock_now() >= job->handover->started + UNCOPYABLE_PATIENCE;
    if (!is_at_replica(job) && !job->item.is_refused && !is_given_up)
        return;
    FOR_EACH_TARGET (job)
        if (target->role == ROLE_PREVIOUS_OWNER && target_is_usable(target) && target->has_item)
            job_ask(target, VERB_ME, "");
    job_then(job, delete_leftovers);
}

static void begin(struct job *job)
{
    job_then(job, invalidate_targets, repair_item, look_at_leftovers);
    if (job->may_copy)
        job_then(job, copylock_take);
}

static uint32_t space_of(const struct pool *pool, const struct dumped_key *key)
{
    return layout_space_of(current_view->layout, pool, key->text, key->length);
}

/* Whether some client could have stored the key in that pool. */
static bool is_clients_key(const struct pool *pool, const struct dumped_key *key)
{
    return !is_own_item(key->text, key->length) &&
           (!space_of(pool, key) || layout_has_port(current_view->layout, pool));
}

/* Only what the server has owned is touched, since other programs may keep keys there too. */
enum relocation_need relocation_need(const struct pool *pool, const struct server *server,
                                     bool fills_replicas, const struct dumped_key *key)
{
    uint32_t space = space_of(pool, key);
    if (!is_clients_key(pool, key))
        return RELOCATION_NONE;
    /* An item does not say which port it came through. If its prefix leads here, it stays. */
    if (space && routing_keeps(snapshot_routing(current_view->snapshot), server->ledger->id, 0,
                               key->text, key->length))
        return RELOCATION_NONE;
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    const struct node *replicas[REPLICAS_MAX];
    const struct node *previous[HANDOVER_OWNERS_MAX];
    size_t replica_count =
        pool_replicas(pool, pool_position(pool, key->text, key->length), replicas);
    size_t previous_count =
        handover_previous_owners(handover, space, key->text, key->length, previous);
    if (!server_is_among(server, previous, previous_count))
        return RELOCATION_NONE;
    if (!server_is_among(server, replicas, replica_count))
        return RELOCATION_REMOVE;
    for (size_t i = 0; fills_replicas && i < replica_count; i++)
        if (handover->previous_count > 1
                ? replica_count > 1
                : !server_is_among(replicas[i]->server, previous, previous_count))
            return RELOCATION_REPLICATE;
    return RELOCATION_NONE;
}

enum relocation_need relocation_need_for_refill(const struct pool *pool,
                                                const struct server *server,
                                                const struct dumped_key *key)
{
    const struct node *replicas[REPLICAS_MAX];
    size_t count = pool_replicas(pool, pool_position(pool, key->text, key->length), replicas);
    for (size_t i = 0; i < count; i++)
        if (replicas[i]->server->map.lacks_keys && !server_is_same(replicas[i]->server, server) &&
            server_is_among(server, replicas, count) && is_clients_key(pool, key))
            return RELOCATION_REPLICATE;
    return RELOCATION_NONE;
}

void relocate(const struct pool *pool, const struct dumped_key *key, job_callback *done)
{
    struct command command = command_make(VERB_ME, key->text, key->length, "");
    command.space = space_of(pool, key);
    job_start(&(struct job_order){
        .command = &command,
        .first = begin,
        .exclusive = true,
        .done = done,
    });
}
