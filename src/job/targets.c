#include "job/targets.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/freelist.h"
#include "job/failover.h"
#include "server/lease.h"

enum { TARGETS_MAX = REPLICAS_MAX + HANDOVER_OWNERS_MAX + 2 };

struct roster {
    struct entry {
        const struct member *member;
        struct server *server;
        enum role role;
    } entries[TARGETS_MAX];
    size_t count;
    bool has_stand_in; /* first. That server may hold the key under its own name too. */
};

/* A server that is there already keeps its first role. */
static struct entry *enrol(struct roster *roster, const struct member *member,
                           struct server *server, enum role role)
{
    for (size_t i = roster->has_stand_in; i < roster->count; i++)
        if (server_is_same(roster->entries[i].server, server))
            return &roster->entries[i];
    roster->entries[roster->count] = (struct entry){member, server, role};
    return &roster->entries[roster->count++];
}

static void enrol_members(struct roster *roster, const struct member *const *members, size_t count,
                          enum role role)
{
    for (size_t i = 0; i < count; i++)
        enrol(roster, members[i], members[i]->server, role);
}

static void enrol_replicas(struct roster *roster, struct job *job, bool may_fail_over)
{
    const struct member *replicas[REPLICAS_MAX];
    size_t count = pool_replicas(job->pool, job->position, replicas);
    const struct member *stand_in =
        may_fail_over && count > 0 ? failover_stand_in(job, replicas[0]) : NULL;
    if (!stand_in) {
        enrol_members(roster, replicas, count, ROLE_REPLICA);
        job->replica_count = roster->count;
        return;
    }
    uint32_t seconds = (uint32_t)(job->pool->config->failover / SECOND);
    job->max_ttl = job->max_ttl ? MIN(job->max_ttl, seconds) : seconds;
    job->fails_over = true;
    job->replica_count = 1;
    failover_rename(job, replicas[0]);
    enrol(roster, stand_in, stand_in->server, ROLE_REPLICA);
    roster->has_stand_in = true;
    enrol(roster, replicas[0], replicas[0]->server, ROLE_LEFTOVER);
}

static void enrol_history(struct roster *roster, const struct job *job)
{
    const struct member *owners[HANDOVER_OWNERS_MAX];
    size_t count = handover_previous_owners(job->handover, job->command.space, job->command.key,
                                            job->command.key_length, owners);
    enrol_members(roster, owners, count, ROLE_PREVIOUS_OWNER);
}

static void target_init(struct target *target, struct job *job, const struct entry *entry)
{
    struct server *server = entry->server;
    struct ledger *ledger = server->ledger;
    *target = (struct target){.job = job,
                              .member = entry->member,
                              .server = server,
                              .role = entry->role,
                              .stands_in = job->fails_over && entry->role == ROLE_REPLICA,
                              .up = server_is_up(server) && ledger->presence != PRESENCE_OUT &&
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
    job->fails_over = false;
    job->replica_count = 0;
    job->failure = OUTCOME_DOWN;

    struct roster roster;
    roster.count = 0;
    roster.has_stand_in = false;
    if (pool) {
        enrol_replicas(&roster, job, may_fail_over);
        enrol_history(&roster, job);
    }
    job->may_copy = roster.count > 1 && !job->fails_over;
    if (extra)
        enrol(&roster, NULL, extra, ROLE_LEFTOVER)->server = extra;

    job->target_count = roster.count;
    job->targets = freelist_take(roster.count * sizeof *job->targets);
    for (size_t i = 0; i < roster.count; i++)
        target_init(&job->targets[i], job, &roster.entries[i]);
}

static bool awaits_stand_in(const struct job *job)
{
    if (!job->pool->config->failover || job->fails_over || job->replica_count == 0)
        return false;
    const struct member *next = pool_successor(job->pool, job->position, job->targets->member);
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
        is_joining |= is_replica && target->withheld;
        is_leaving |= (!target->up || server->failures > 0) && !server->map.reached_by_others &&
                      server->ledger->presence != PRESENCE_OUT;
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
    job->targets = job->chosen = job->source = NULL;
}
