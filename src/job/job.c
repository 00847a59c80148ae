#include "job/job.h"

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/freelist.h"
#include "cluster/owners.h"
#include "job/failover.h"
#include "job/flushes.h"
#include "job/item.h"
#include "job/read.h"
#include "job/records.h"
#include "job/write.h"
#include "route/answer.h"

enum { PLACES_MAX = REPLICAS_MAX * (1 + HANDOVER_LAYOUTS_MAX) + HANDOVER_FORGOTTEN_MAX + 1 };

struct roster {
    struct {
        const struct member *member;
        struct server *server;
        struct server *alias;
        enum role role;
    } entries[PLACES_MAX];
    size_t count;
};

STAILQ_HEAD(job_queue, job);

static _Thread_local struct {
    struct job_queue jobs;
    struct event *timer;
    uint64_t oldest_generation; /* when the jobs were last looked through */
} parking;

static void enrol(struct roster *roster, const struct member *member, struct server *server,
                  enum role role)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (!server_is_same(roster->entries[i].server, server))
            continue;
        if (roster->entries[i].server != server && !roster->entries[i].alias)
            roster->entries[i].alias = server;
        return;
    }
    roster->entries[roster->count].member = member;
    roster->entries[roster->count].server = server;
    roster->entries[roster->count].alias = NULL;
    roster->entries[roster->count++].role = role;
}

static void enrol_members(struct roster *roster, const struct member *const *members, size_t count,
                          enum role role)
{
    for (size_t i = 0; i < count; i++)
        enrol(roster, members[i], members[i]->server, role);
}

struct job *job_new(struct view *view, const struct pool *pool, const struct command *command,
                    struct server *extra)
{
    const struct handover *handover = &view->snapshot->handovers[pool->index];
    uint32_t position = pool_position(pool, command->key, command->key_length);
    const struct member *members[HANDOVER_OWNERS_MAX];
    struct roster roster;
    roster.count = 0;
    enrol_members(&roster, members, pool_replicas(pool, position, members), ROLE_HOME);
    size_t home_count = roster.count;
    enrol_members(&roster, members, handover_previous_owners(handover, command, members),
                  ROLE_STRAY);
    for (size_t i = 0; command->traits & TRAIT_WRITES && i < handover->forgotten_count; i++)
        enrol(&roster, NULL, handover->forgotten[i], ROLE_ORPHAN);
    if (extra)
        enrol(&roster, NULL, extra, ROLE_ORPHAN);

    size_t size = sizeof(struct job) + roster.count * sizeof(struct place) + command->key_length;
    struct job *job = freelist_take(size);
    *job = (struct job){.view = view,
                        .pool = pool,
                        .handover = handover,
                        .position = position,
                        .command = *command,
                        .failure = OUTCOME_DOWN,
                        .size = size,
                        .home_count = home_count,
                        .place_count = roster.count};
    job->command.key = memcpy(job->places + roster.count, command->key, command->key_length);
    for (size_t i = 0; i < roster.count; i++)
        job->places[i] = (struct place){.job = job,
                                        .member = roster.entries[i].member,
                                        .server = roster.entries[i].server,
                                        .alias = roster.entries[i].alias,
                                        .role = roster.entries[i].role};
    view->users++;
    return job;
}

void job_serve(struct request *request)
{
    struct job *job = job_new(request->view, request->pool, &request->command, NULL);
    job->request = request;
    bool writes = request->command.traits & TRAIT_WRITES;
    job_start(job, writes, writes ? write_begin : read_begin);
}

static bool is_behind(const struct job *job, struct server *server)
{
    struct missed_record record;
    return server->owes_flush ||
           missed_find(&server->missed, job->command.key, job->command.key_length, &record);
}

/* What a server has missed is known only under the spelling that it had at the time. */
static void choose_spelling(struct place *place)
{
    struct server *alias = place->alias;
    if (alias && is_behind(place->job, alias) && !is_behind(place->job, place->server)) {
        place->alias = place->server;
        place->server = alias;
    }
}

static void on_locked(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, claim.granted);
    job->flushes_seen = flushes_ended();
    if (job->request && job->pool->config->failover)
        failover_divert(job);
    FOR_EACH_PLACE (job) {
        choose_spelling(place);
        place->up = server_is_up(place->server);
        place->dirty = missed_find(&place->server->missed, job->command.key,
                                   job->command.key_length, &place->record);
        place->has_item = place->lacks_item = false;
    }
    job->next_step(job);
}

static void lock(struct job *job)
{
    job->claim.granted.run = on_locked;
    keylock_acquire(&job->claim, job->command.key, job->command.key_length, job->claim.exclusive);
}

static bool may_start(const struct job *job)
{
    return view_placement_is_agreed(job->view) && !view_awaits_copies(job->view, job->pool);
}

/* Pools wait for different generations, so one job's wait says nothing of the next one's. */
static void start_those_that_may(void)
{
    struct job_queue waiting = STAILQ_HEAD_INITIALIZER(waiting);
    STAILQ_CONCAT(&waiting, &parking.jobs);
    for (struct job *job; (job = STAILQ_FIRST(&waiting));) {
        STAILQ_REMOVE_HEAD(&waiting, parked);
        if (may_start(job))
            lock(job);
        else
            STAILQ_INSERT_TAIL(&parking.jobs, job, parked);
    }
}

static void unpark(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    uint64_t oldest = views_oldest_generation();
    if (oldest != parking.oldest_generation) {
        parking.oldest_generation = oldest;
        start_those_that_may();
    }
    if (!STAILQ_EMPTY(&parking.jobs))
        loop_timer_start(parking.timer, MILLISECOND);
}

static void park(struct job *job)
{
    if (!parking.timer) {
        parking.timer = loop_timer(unpark, NULL);
        STAILQ_INIT(&parking.jobs);
    }
    if (STAILQ_EMPTY(&parking.jobs))
        loop_timer_start(parking.timer, MILLISECOND);
    STAILQ_INSERT_TAIL(&parking.jobs, job, parked);
}

void jobs_stop(void)
{
    loop_event_free(&parking.timer);
}

void job_start(struct job *job, bool exclusive, job_step *first)
{
    job->next_step = first;
    job->claim.exclusive = exclusive;
    if (may_start(job))
        lock(job);
    else
        park(job);
}

static void let_go(struct job *job)
{
    keylock_release(&job->claim);
    FOR_EACH_PLACE (job)
        block_release(&place->call.reply);
}

void job_restart_exclusive(struct job *job, job_step *first)
{
    let_go(job); /* failover may drop a place when the job starts again */
    job_start(job, true, first);
}

void job_record_missed(struct place *place)
{
    struct job *job = place->job;
    records_add(job->view, job->pool, place->server, &job->command, place->call.sent, NULL);
    place->dirty = true;
}

static void on_answered(struct call *call)
{
    struct place *place = CONTAINER_OF(call, struct place, call);
    struct job *job = place->job;
    if (call->outcome != OUTCOME_ANSWERED) {
        place->up = false;
        job->failure = call->outcome;
        if (records_wanted(call->command))
            job_record_missed(place);
    }
    if (--job->calls_pending == 0)
        job->next_step(job);
}

static void forget_who_was_asked(struct job *job)
{
    FOR_EACH_PLACE (job)
        place->asked = false;
}

static void send_call(struct place *place, const struct command *command, struct block *value,
                      uint64_t cas_offset)
{
    struct job *job = place->job;
    if (job->calls_pending++ == 0)
        forget_who_was_asked(job);
    place->asked = true;
    block_release(&place->call.reply);
    place->call = (struct call){.command = command,
                                .value = value,
                                .done = on_answered,
                                .cas_offset = cas_offset,
                                .timeout = job->pool->config->timeout,
                                .position = job->position};
    link_send(place->server, &place->call);
}

void job_forward(struct place *place)
{
    struct job *job = place->job;
    send_call(place, &job->command, job->request->call.value, place->member->cas_offset);
}

void job_ask(struct place *place, enum verb verb, const char *flags)
{
    const struct job *job = place->job;
    place->command = command_make(verb, job->command.key, job->command.key_length, flags);
    send_call(place, &place->command, verb == VERB_MS ? job->item.value : NULL, 0);
}

void job_then(struct job *job, job_step *step)
{
    job->next_step = step;
    if (job->calls_pending > 0)
        return;
    forget_who_was_asked(job);
    step(job);
}

void job_take_reply(struct place *place)
{
    struct call *answer = &place->job->request->call;
    block_release(&answer->reply);
    answer->outcome = place->call.outcome;
    answer->kind = place->call.kind;
    answer->reply = place->call.reply;
    place->call.reply = NULL;
}

void job_end(struct job *job)
{
    bool complete = true;
    let_go(job);
    item_drop(job);
    FOR_EACH_PLACE (job)
        complete &= place->up || place->role != ROLE_HOME;
    if (job->request)
        request_finish(job->request);
    else
        job->on_end(job->context, complete);
    view_release(job->view);
    freelist_give(job, job->size);
}
