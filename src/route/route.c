#include "route/route.h"

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/owners.h"
#include "job/job.h"
#include "job/records.h"
#include "route/answer.h"
#include "route/broadcast.h"
#include "route/hotcache.h"
#include "stats/hotkeys.h"

static void on_answered(struct call *call)
{
    struct request *request = CONTAINER_OF(call, struct request, call);
    if (call->outcome != OUTCOME_ANSWERED && records_wanted(&request->command))
        records_add(request->view, request->pool, request->server, &request->command, call->sent,
                    NULL);
    request_finish(request);
}

static void send_direct(struct request *request, const struct member *owner)
{
    request->server = owner->server;
    request->call.cas_offset = owner->cas_offset;
    request->call.timeout = request->pool->config->timeout;
    request->call.done = on_answered;
    link_send(owner->server, &request->call);
}

static inline bool is_troubled(struct server *server, const struct command *command)
{
    struct missed_record record;
    return !server_is_up(server) ||
           (server->missed.count > 0 &&
            missed_find(&server->missed, command->key, command->key_length, &record));
}

static bool policy_needs_job(const struct view *view, const struct request *request,
                             const struct member *owner)
{
    return request->pool->config->replicas > 1 || view_awaits_copies(view, request->pool) ||
           handover_concerns(view, request->pool, owner, &request->command);
}

/* Records come last: an earlier view's job may leave one just as the wait for it ends. */
static inline bool needs_job(const struct view *view, const struct request *request,
                             const struct member *owner)
{
    return (view->has_policies && policy_needs_job(view, request, owner)) ||
           is_troubled(owner->server, &request->command);
}

void route_fetch(struct request *request)
{
    const struct member *owner = pool_owner(request->pool, request->call.position);
    if (needs_job(request->view, request, owner))
        job_serve(request);
    else
        send_direct(request, owner);
}

/* False when the request has to wait. */
static inline bool begin(struct request *request, bool detoured)
{
    struct sequence *sequence = request->sequence;
    request->detoured = detoured;
    if ((detoured || sequence->unfinished_detours > 0) && request_must_wait(request)) {
        request->detoured = false;
        return false;
    }
    sequence->unfinished_detours += detoured;
    request->view = view_acquire();
    request->call.queued_at = clock_now();
    return true;
}

static bool submit_broadcast(struct request *request)
{
    if (!begin(request, true))
        return false;
    broadcast_start(request);
    return true;
}

bool route_submit(struct request *request)
{
    const struct command *command = &request->command;
    if (command->key_length == 0)
        return submit_broadcast(request);

    const struct view *view = current_view;
    const struct pool *pool = layout_pool_for_key(view->layout, command->key, command->key_length);
    if (!pool) {
        count_one(COUNTER_NO_POOL);
        request_answer(request, "SERVER_ERROR no pool takes this key\r\n");
        return true;
    }
    request->pool = pool;
    request->call.position = pool_position(pool, command->key, command->key_length);
    const struct member *owner = pool_owner(pool, request->call.position);
    bool hot = view->has_policies && owner && hotcache_wants(request);
    bool direct = owner && !hot && !needs_job(view, request, owner);
    if (!begin(request, !direct))
        return false;

    hotkeys_observe(command->key, command->key_length);
    if (direct)
        send_direct(request, owner);
    else if (hot)
        hotcache_serve(request);
    else if (owner || command->traits & TRAIT_WRITES) /* which must still clear previous owners */
        job_serve(request);
    else
        request_fail(request, OUTCOME_DOWN);
    return true;
}
