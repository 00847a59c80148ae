#include "job/targets.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/freelist.h"
#include "job/failover.h"
#include "server/lease.h"

enum { TARGETS_MAX = REPLICAS_MAX + HANDOVER_OWNERS_MAX + 2 };

struct candidates {
    struct entry {
        const struct node *node;
        struct server *server;
        enum role role;
    } entries[TARGETS_MAX];
    size_t count;
    bool has_stand_in; /* first. That server may hold the key under its own name too. */
};

/* A server that is there already keeps its first role. */
static struct entry *add(struct candidates *candidates, const struct node *node,
                         struct server *server, enum role role)
{
    for (size_t i = candidates->has_stand_in; i < candidates->count; i++)
        if (server_is_same(candidates->entries[i].server, server))
            return &candidates->entries[i];
    candidates->entries[candidates->count] = (struct entry){node, server, role};
    return &candidates->entries[candidates->count++];
}

static void add_nodes(struct candidates *candidates, const struct node *const *nodes, size_t count,
                      enum role role)
{
    for (size_t i = 0; i < count; i++)
        add(candidates, nodes[i], nodes[i]->server, role);
}

static void add_replicas(struct candidates *candidates, struct job *job, bool may_fail_over)
{
    const struct node *replicas[REPLICAS_MAX];
    size_t count = pool_replicas(job->pool, job->position, replicas);
    const struct node *stand_in =
        may_fail_over && count > 0 ? failover_stand_in(job, replicas[0]) : NULL;
    if (!stand_in) {
        add_nodes(candidates, replicas, count, ROLE_REPLICA);
        job->replica_count = candidates->count;
        return;
    }
    uint32_t seconds = (uint32_t)(job->pool->config->failover / SECOND);
    job->max_ttl = job->max_ttl ? MIN(job->max_ttl, seconds) : seconds;
    job->stand_in.is_used = true;
    job->replica_count = 1;
    failover_rename(job, replicas[0]);
    add(candidates, stand_in, stand_in->server, ROLE_REPLICA);
    candidates->has_stand_in = true;
    add(candidates, replicas[0], replicas[0]->server, ROLE_LEFTOVER);
}

static void add_history(struct candidates *candidates, const struct job *job)
{
    const struct node *owners[HANDOVER_OWNERS_MAX];
    size_t count = handover_previous_owners(job->handover, job->command.space, job->command.key,
                                            job->command.key_length, owners);
    add_nodes(candidates, owners, count, ROLE_PREVIOUS_OWNER);
}

static void target_init(struct target *target, struct job *job, const struct entry *entry)
{
    struct server *server = entry->server;
    struct ledger *ledger = server->ledger;
    uint32_t outage = server->map.outage; /* before its presence, or one could pass unseen */
    *target = (struct target){.job = job,
                              .node = entry->node,
                              .server = server,
                              .ledger = ledger,
                              .outage = outage,
                              .role = entry->role,
                              .stands_in = job->stand_in.is_used && entry->role == ROLE_REPLICA,
                              .up = server_is_up(server) && ledger->map.presence != PRESENCE_OUT &&
                                    !job->pool->lease->is_refused,
                              .withheld = ledger_withholds(ledger)};
    const struct command *command = target_command(target);
    target->dirty =
        missed_find(&ledger->missed, command->key, command->key_length, &target->record);
}

void targets_find(struct job *job, const struct view *view, struct server *extra,
                  bool may_fail_over)
{
    const struct command *command = &job->command;
    const struct pool *pool =
        layout_pool_for(view->layout, command->space, command->key, command->key_length);
    job->view = view;
    job->pool = pool ? pool : view->layout->pools; /* a key without a pool needs only a timeout */
    job->handover = &view->snapshot->handovers[job->pool->index];
    job->position = pool_position(job->pool, command->key, command->key_length);
    job->max_ttl = (uint32_t)(job->pool->config->max_ttl / SECOND);
    job->stand_in.is_used = false;
    job->replica_count = 0;
    job->failure = OUTCOME_DOWN;

    struct candidates candidates;
    candidates.count = 0;
    candidates.has_stand_in = false;
    if (pool) {
        add_replicas(&candidates, job, may_fail_over);
        add_history(&candidates, job);
    }
    job->may_copy = candidates.count > 1 && !job->stand_in.is_used;
    if (extra)
        add(&candidates, NULL, extra, ROLE_LEFTOVER)->server = extra;

    job->target_count = candidates.count;
    job->targets = freelist_take(candidates.count * sizeof *job->targets);
    for (size_t i = 0; i < candidates.count; i++)
        target_init(&job->targets[i], job, &candidates.entries[i]);
}

static bool awaits_stand_in(const struct job *job)
{
    if (!job->pool->config->failover || job->stand_in.is_used || job->replica_count == 0)
        return false;
    const struct node *next = pool_successor(job->pool, job->position, job->targets->node);
    return next && !next->server->down && !job->targets->server->map.reached_by_others;
}

bool targets_hold_up_write(const struct job *job)
{
    bool has_decider = false;
    bool is_leaving = false;
    bool is_joining = false;
    FOR_EACH_TARGET (job) {
        const struct server *server = target->server;
        bool is_replica = target->role == ROLE_REPLICA && target->up;
        has_decider |= is_replica && !target->withheld && server->failures == 0;
        is_joining |=
            (is_replica && target->withheld) ||
            (target->role == ROLE_REPLICA && !server->down && !server_is_confirmed(server));
        is_leaving |= (!target->up || server->failures > 0) && !server->map.reached_by_others &&
                      server->ledger->map.presence != PRESENCE_OUT;
    }
    if (has_decider)
        return is_leaving;
    return is_joining || awaits_stand_in(job);
}

void targets_free(struct job *job)
{
    if (!job->targets)
        return;
    FOR_EACH_TARGET (job)
        block_release(&target->call.reply);
    freelist_give(job->targets, job->target_count * sizeof *job->targets);
    job->targets = job->chosen = job->item.source = NULL;
}
