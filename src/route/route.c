#include "route/route.h"

#include "backend/link.h"
#include "backend/own.h"
#include "backend/timing.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "job/confirm.h"
#include "job/item.h"
#include "job/read.h"
#include "job/records.h"
#include "job/replicas.h"
#include "job/runner.h"
#include "job/unplaced.h"
#include "job/write.h"
#include "route/answer.h"
#include "route/broadcast.h"
#include "route/flush.h"
#include "route/hotcache.h"
#include "route/mirror.h"
#include "route/permission.h"
#include "server/lease.h"
#include "stats/hotkeys.h"

static void send_by_job(struct request *request);

static void finish(struct request *request)
{
    if (request->view->has_policies) {
        struct call_queue unserved = hotcache_note_finished(request);
        for (struct call *call; (call = call_queue_pop(&unserved));) {
            struct request *waiter = CONTAINER_OF(call, struct request, call);
            if (current_view)
                send_by_job(waiter);
            else /* the thread is stopping */
                request_fail(waiter, OUTCOME_DOWN);
        }
    }
    request_finish(request);
}

static void on_confirmed(void *context, struct job_result *result)
{
    struct request *request = context;
    request->call.outcome = (uint8_t)result->outcome;
    if (result->outcome != OUTCOME_ANSWERED)
        block_release(&request->call.reply);
    finish(request);
}

/* The proxy has stalled, or the server has left, since the write was sent. */
__attribute__((noinline)) static void confirm_by_job(struct request *request)
{
    job_start(&(struct job_order){.command = &request->command,
                                  .port_space = request->sequence->space,
                                  .first = confirm_write,
                                  .exclusive = true,
                                  .deadline = request->call.deadline,
                                  .write = {.routed_by = request->pool, .decider = request->server},
                                  .done = on_confirmed,
                                  .context = request});
}

static void record_write(const struct request *request)
{
    const struct command *command = &request->command;
    uint32_t expires_by = records_expiry(command, request->call.sent);
    records_add(request->view, request->server, command, expires_by, MISSED_OWN);
    /* If it has left its aliases meanwhile, one of those may be in use. */
    if (pool_owner(request->pool, request->call.position)->ledger_id != request->server->ledger->id)
        unplaced_add(command->space, command->key, command->key_length, expires_by);
    else
        unplaced_add_if_rerouted(request->pool, command, expires_by);
}

static inline struct request *record_failure(struct call *call)
{
    struct request *request = CONTAINER_OF(call, struct request, call);
    if (call->outcome != OUTCOME_ANSWERED && call->outcome != OUTCOME_TOO_OLD &&
        records_wanted(&request->command))
        record_write(request);
    return request;
}

/* A write that the item has kept out is no more than a hit, which needs a lease only to begin. */
static bool was_kept_out(const struct request *request)
{
    enum reply_kind kind = request->call.kind;
    return kind == REPLY_EXISTS || kind == REPLY_EX ||
           (request->command.traits & TRAIT_ONLY_CREATES &&
            (kind == REPLY_NOT_STORED || kind == REPLY_NS));
}

static inline void finish_direct(struct request *request)
{
    if (request->command.traits & TRAIT_WRITES &&
        ((!pool_has_lease(request->pool) && !was_kept_out(request)) ||
         ledger_withholds(request->server->ledger)) &&
        request->call.outcome == OUTCOME_ANSWERED && current_view)
        confirm_by_job(request);
    else
        finish(request);
}

static void on_answered(struct call *call)
{
    finish_direct(record_failure(call));
}

static void on_answered_with_mirror(struct call *call)
{
    struct request *request = record_failure(call);
    mirror_follow(request);
    finish_direct(request);
}

static inline void send_direct(struct request *request, const struct node *owner)
{
    const struct pool_config *config = request->pool->config;
    request->server = owner->server;
    request->call.cas_offset = owner->cas_offset;
    request->call.timeout = (uint32_t)config->timeout;
    if (config->max_ttl)
        request->call.max_ttl = (uint32_t)(config->max_ttl / SECOND);
    request->call.done = request->pool->mirror ? on_answered_with_mirror : on_answered;
    link_send(owner->server, &request->call);
}

static void on_job_done(void *context, struct job_result *result)
{
    struct request *request = context;
    request->call.outcome = (uint8_t)result->outcome;
    request->call.kind = (uint8_t)result->kind;
    request->call.marked = result->marked;
    request->call.reply = result->reply;
    result->reply = NULL;
    if (request->pool->mirror && !result->is_superseded)
        mirror_follow(request);
    finish(request);
}

static void send_by_job(struct request *request)
{
    bool writes = request->command.traits & TRAIT_WRITES;
    job_start(&(struct job_order){.command = &request->command,
                                  .value = request->call.value,
                                  .port_space = request->sequence->space,
                                  .first = writes ? write_begin : read_begin,
                                  .exclusive = writes,
                                  .deadline = request->call.deadline,
                                  .awaits_holders = writes,
                                  .done = on_job_done,
                                  .context = request});
}

/* Another server may have the item. */
static void on_replica_answered(struct call *call)
{
    struct request *request = CONTAINER_OF(call, struct request, call);
    bool is_final = call->outcome == OUTCOME_ANSWERED && !reply_is_miss(call->kind);
    if (is_final || !current_view) {
        if (request->pool->mirror)
            mirror_follow(request);
        finish(request);
        return;
    }
    block_release(&call->reply);
    job_start(&(struct job_order){.command = &request->command,
                                  .port_space = request->sequence->space,
                                  .first = read_resume,
                                  .deadline = call->deadline,
                                  .tried = {request->server, call->outcome},
                                  .done = on_job_done,
                                  .context = request});
}

static bool has_previous_owner(const struct handover *handover, const struct node *owner,
                               const struct command *command)
{
    const struct node *owners[HANDOVER_OWNERS_MAX];
    for (size_t i = handover_previous_owners(handover, command->space, command->key,
                                             command->key_length, owners);
         i > 0; i--)
        if (owners[i - 1]->server->ledger != owner->server->ledger)
            return true;
    return false;
}

/* Whether work from before a reload may still be under way on the key. A job waits for that. */
static bool has_earlier_work(const struct pool *pool, const struct command *command)
{
    return keylock_is_held(lock_key_of(pool, command));
}

static bool policy_needs_job(const struct view *view, const struct request *request,
                             const struct node *owner, bool settled)
{
    const struct pool *pool = request->pool;
    const struct handover *handover = &view->snapshot->handovers[pool->index];
    return pool->config->replicas > 1 ||
           (handover->progress && has_previous_owner(handover, owner, &request->command)) ||
           (!settled && has_earlier_work(pool, &request->command));
}

/* Whether the owner's state calls for a job. */
static inline bool trouble_needs_job(const struct command *command, struct server *server)
{
    struct missed *missed = &server->ledger->missed;
    struct missed_record record;
    return !server_is_up(server) || ledger_withholds(server->ledger) || unplaced_has(command) ||
           (missed->count > 0 && missed_find(missed, command->key, command->key_length, &record));
}

/* For a read of a key with several servers. NULL if it needs a job from the start. */
__attribute__((noinline)) static const struct node *replica_to_read(const struct request *request)
{
    const struct node *replicas[REPLICAS_MAX];
    const struct node *best = NULL;
    size_t count = pool_replicas(request->pool, request->call.position, replicas);
    for (size_t i = 0; i < count; i++)
        if (server_is_up(replicas[i]->server) && !ledger_withholds(replicas[i]->server->ledger) &&
            (!best || replica_is_better(current_view->layout, request->pool, &request->command,
                                        replicas[i], best)))
            best = replicas[i];
    return best && !trouble_needs_job(&request->command, best->server) ? best : NULL;
}

/*
 * Starts the request's clock, unless it has been waiting for an earlier one. Returns whether that
 * took much of its time. It then goes as a job, which can end at any moment, whereas a direct call
 * that runs out of time costs its connection.
 */
static inline bool set_deadline(struct request *request, const struct node *owner)
{
    uint64_t allowance = request->pool->config->deadline;
    uint64_t *deadline = &request->call.deadline;
    if (*deadline == 0) {
        *deadline = clock_now() + allowance;
        return false;
    }
    if (owner)
        *deadline = timing_extend_deadline(owner->server, *deadline, allowance);
    return *deadline < clock_now() + allowance / 2;
}

/* False when the request has to wait. */
static inline bool begin(struct request *request, bool is_multistep)
{
    struct sequence *sequence = request->sequence;
    request->is_multistep = is_multistep;
    if ((is_multistep || sequence->unfinished_multistep > 0) && request_must_wait(request)) {
        request->is_multistep = false;
        return false;
    }
    sequence->unfinished_multistep += is_multistep;
    request->view = view_acquire();
    request->call.queued_at = clock_now();
    return true;
}

static bool submit_broadcast(struct request *request)
{
    if (!begin(request, true))
        return false;
    request->call.deadline = clock_now() + request->view->snapshot->longest_deadline;
    (request->command.verb == VERB_FLUSH_ALL ? flush_start : broadcast_start)(request);
    return true;
}

/* Another proxy in front would take a CLIENT_ERROR for a sign that its value was run. */
__attribute__((noinline)) static void refuse_own_item(struct request *request)
{
    request->call.queued_at = clock_now();
    request->call.kind = REPLY_EN;
    if (request->command.traits & TRAIT_READS)
        request_finish(request);
    else
        request_answer(request, "SERVER_ERROR this key is the proxy's own\r\n");
}

void route_expect(uint32_t space, struct span key)
{
    const struct pool *pool = layout_pool_for(current_view->layout, space, key.start, key.length);
    if (pool && pool->looks_ahead)
        ring_prefetch(pool->ring, pool_position(pool, key.start, key.length));
}

bool route_submit(struct request *request)
{
    const struct command *command = &request->command;
    if (current_view->rules && permission_refuse(request))
        return true;
    if (command->key_length == 0)
        return submit_broadcast(request);

    const struct view *view = current_view;
    uint32_t port_space = request->sequence->space;
    const struct pool *pool =
        layout_pool_for(view->layout, port_space, command->key, command->key_length);
    /* Only a client that is being drained from a former port can name a mirror. */
    if (!pool || (port_space && pool->mirror_of)) {
        count_one(COUNTER_NO_POOL);
        request_answer(request, "SERVER_ERROR no pool takes this key\r\n");
        return true;
    }
    if (port_space)
        request->command.space =
            layout_space_of(view->layout, pool, command->key, command->key_length);
    request->pool = pool;
    /* This proxy may be a server of another's mirror. */
    if (is_own_item(command->key, command->key_length) &&
        !span_starts_with((struct span){command->key, command->key_length}, OWN_MIRROR_PREFIX)) {
        refuse_own_item(request);
        return true;
    }
    request->call.position = pool_position(pool, command->key, command->key_length);
    const struct node *owner = pool_owner(pool, request->call.position);

    bool is_late = set_deadline(request, owner);

    /* Records come last: a job from before a reload may leave one just as it frees the key. */
    bool settled = !view->has_policies || view_is_settled(view, pool);
    bool has_lease = pool_has_lease(pool);
    bool direct = owner && !is_late && has_lease &&
                  !(view->has_policies && policy_needs_job(view, request, owner, settled)) &&
                  !trouble_needs_job(command, owner->server);
    bool hot = view->has_policies && has_lease && hotcache_wants(request);
    /* Until a reload has settled, an earlier request for the key may be on another connection. */
    if (!begin(request, !direct || hot || !settled))
        return false;

    if (!request->repeated)
        hotkeys_observe(command->space, command->key, command->key_length);
    if (command->traits & TRAIT_WRITES)
        lease_note_write(pool->lease);
    if (hot && hotcache_serve(request))
        return true;
    if (direct) {
        send_direct(request, owner);
    } else if (!(command->traits & TRAIT_WRITES) && !is_late && has_lease &&
               ((settled && !items_are_being_copied()) || !has_earlier_work(pool, command)) &&
               (owner = replica_to_read(request))) {
        send_direct(request, owner);
        request->call.done = on_replica_answered;
    } else {
        send_by_job(request);
    }
    return true;
}
