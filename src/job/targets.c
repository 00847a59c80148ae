#include "job/targets.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/freelist.h"
#include "job/failover.h"

enum { TARGETS_MAX = REPLICAS_MAX + HANDOVER_OWNERS_MAX + 2 };

struct roster {
    struct entry {
        const struct member *member;
        struct server *server;
        enum role role;
        bool keeps_key; /* a placement in force sends the key's writes there */
    } entries[TARGETS_MAX];
    size_t count;
};

/* A server that is there already keeps its first role. */
static struct entry *enrol(struct roster *roster, const struct member *member,
                           struct server *server, enum role role)
{
    for (size_t i = 0; i < roster->count; i++)
        if (server_is_same(roster->entries[i].server, server))
            return &roster->entries[i];
    roster->entries[roster->count] = (struct entry){member, server, role, false};
    return &roster->entries[roster->count++];
}

static void enrol_members(struct roster *roster, const struct member *const *members, size_t count,
                          enum role role)
{
    for (size_t i = 0; i < count; i++)
        enrol(roster, members[i], members[i]->server, role)->keeps_key = true;
}

static void enrol_replicas(struct roster *roster, struct job *job, bool may_fail_over)
{
    const struct member *replicas[REPLICAS_MAX];
    size_t count = pool_replicas(job->pool, job->position, replicas);
    const struct member *stand_in =
        may_fail_over && count > 0 ? failover_stand_in(job->view->snapshot, job->pool,
                                                       job->position, replicas[0], &job->command)
                                   : NULL;
    if (!stand_in) {
        enrol_members(roster, replicas, count, ROLE_REPLICA);
        return;
    }
    uint32_t seconds = (uint32_t)(job->pool->config->failover / SECOND);
    job->max_ttl = job->max_ttl ? MIN(job->max_ttl, seconds) : seconds;
    job->absent_owner = replicas[0]->server;
    enrol(roster, stand_in, stand_in->server, ROLE_REPLICA);
}

static void enrol_history(struct roster *roster, const struct job *job, size_t first, size_t end,
                          enum role role)
{
    const struct member *owners[HANDOVER_OWNERS_MAX];
    size_t count = handover_previous_owners(job->handover, first, end, job->command.space,
                                            job->command.key, job->command.key_length, owners);
    for (size_t i = 0; i < count; i++)
        if (!job->absent_owner || !server_is_same(owners[i]->server, job->absent_owner))
            enrol_members(roster, &owners[i], 1, role);
}

static void enrol_others_stand_in(struct roster *roster, const struct job *job)
{
    const struct member *owner = roster->entries[0].member;
    if (!failover_must_clear(job->view->snapshot, job->pool, owner, &job->command))
        return;
    const struct member *next = pool_successor(job->pool, job->position, owner);
    if (next)
        enrol(roster, next, next->server, ROLE_LEFTOVER);
}

static void target_init(struct target *target, struct job *job, const struct entry *entry)
{
    const struct command *command = &job->command;
    struct server *server = entry->server;
    *target = (struct target){.job = job,
                              .member = entry->member,
                              .server = server,
                              .role = entry->role,
                              .stands_in = entry->role == ROLE_REPLICA && !entry->keeps_key,
                              .returns = server->returns,
                              .up = server_is_up(server)};
    struct ledger *ledger = server->ledger;
    target->withheld = ledger->withheld;
    target->dirty =
        missed_find(&ledger->missed, command->key, command->key_length, &target->record);
    target->watermark = target->stands_in ? watermark_higher(&ledger->blanket, &ledger->stand_in)
                                          : view_watermark(server, command->space, command->key,
                                                           command->key_length);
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
    job->absent_owner = NULL;
    job->failure = OUTCOME_DOWN;

    struct roster roster;
    roster.count = 0;
    if (pool)
        enrol_replicas(&roster, job, may_fail_over);
    job->replica_count = roster.count;
    if (pool)
        enrol_history(&roster, job, 0, HANDOVER_LAYOUTS_READ, ROLE_PREVIOUS_OWNER);
    if (pool && (command->traits & TRAIT_WRITES || job->absent_owner))
        enrol_history(&roster, job, HANDOVER_LAYOUTS_READ, HANDOVER_LAYOUTS_MAX, ROLE_LEFTOVER);
    if (extra)
        enrol(&roster, NULL, extra, ROLE_LEFTOVER)->server = extra;
    job->may_copy = roster.count > 1 && !job->absent_owner;
    if (job->replica_count > 0 && !job->absent_owner)
        enrol_others_stand_in(&roster, job);

    job->target_count = roster.count;
    job->targets = freelist_take(roster.count * sizeof *job->targets);
    for (size_t i = 0; i < roster.count; i++)
        target_init(&job->targets[i], job, &roster.entries[i]);
}

void targets_free(struct job *job)
{
    if (!job->targets)
        return;
    FOR_EACH_TARGET (job)
        block_release(&target->call.reply);
    freelist_give(job->targets, job->target_count * sizeof *job->targets);
    job->targets = job->chosen = job->source = NULL;
}
