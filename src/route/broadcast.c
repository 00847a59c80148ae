#include "route/broadcast.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "route/statistics.h"

struct branch {
    struct call call;
    struct broadcast *broadcast;
    struct server *server;
};

struct broadcast {
    struct request *request;
    size_t pending;
    size_t refusals;
    uint64_t flush_due;
    struct fleet_totals totals;
    struct branch branches[];
};

static _Atomic uint64_t flushes_begun;
static _Atomic uint64_t flushes_ended;
static _Atomic uint64_t last_flush_due; /* counts from its start, for a server that joins midway */
static _Atomic uint64_t last_unrefused_flush_due;
static _Atomic uint64_t newest_flushed_generation;

uint64_t broadcast_flushes_ended(void)
{
    return flushes_ended;
}

bool broadcast_flushed_since(uint64_t ended, const struct view *view)
{
    return flushes_begun != ended || newest_flushed_generation > view->snapshot->generation;
}

void broadcast_catch_up(struct server *newcomer)
{
    uint64_t due = last_flush_due;
    /* A flush that has been refused, or may yet be, cancels no earlier one. */
    if (due == 0)
        due = last_unrefused_flush_due;
    if (due > clock_now())
        server_note_flush(newcomer, due, true);
}

/* When the flush takes effect, or 0 for at once. */
static uint64_t due_time(const struct command *flush)
{
    int64_t delay = flush->exptime - (flush->exptime > RELATIVE_EXPTIME_MAX ? time(NULL) : 0);
    return delay > 0 ? clock_now() + (uint64_t)delay * SECOND : 0;
}

/* The client hears of a failure or refusal anywhere. A mere previous owner's failure is no news. */
static void take_flush_result(struct branch *branch)
{
    struct request *request = branch->broadcast->request;
    struct call *call = &branch->call;
    bool missed = call->outcome != OUTCOME_ANSWERED;
    if (missed || call_succeeded(call))
        server_note_flush(branch->server, due_time(&request->command), missed);
    else
        branch->broadcast->refusals++;
    if (missed) {
        if (snapshot_is_member(request->view->snapshot, branch->server))
            request->call.outcome = call->outcome;
    } else if (!request->call.reply || reply_is_error(call->kind)) {
        block_release(&request->call.reply);
        request->call.reply = block_retain(call->reply);
        request->call.kind = call->kind;
    }
}

static void begin_flush(struct broadcast *broadcast)
{
    uint64_t generation = broadcast->request->view->snapshot->generation;
    for (uint64_t newest = newest_flushed_generation; newest < generation;)
        if (atomic_compare_exchange_weak(&newest_flushed_generation, &newest, generation))
            break;
    flushes_begun++;
    broadcast->flush_due = due_time(&broadcast->request->command);
    last_flush_due = broadcast->flush_due;
}

/* A server that joins later does not owe a flush that every server refused. */
static void end_flush(const struct broadcast *broadcast)
{
    size_t server_count = broadcast->request->view->snapshot->server_count;
    uint64_t due = broadcast->flush_due;
    if (server_count > 0 && broadcast->refusals == server_count)
        atomic_compare_exchange_strong(&last_flush_due, &due, 0);
    else
        last_unrefused_flush_due = due;
    flushes_ended++;
}

static void leave(struct broadcast *broadcast)
{
    if (--broadcast->pending > 0)
        return;
    struct request *request = broadcast->request;
    if (request->command.verb == VERB_STATS) {
        char *text = statistics_general(&broadcast->totals);
        request_answer(request, text);
        free(text);
    } else {
        end_flush(broadcast);
        if (!request->call.reply && request->call.outcome == OUTCOME_ANSWERED)
            request->call.outcome = OUTCOME_DOWN;
        request_finish(request);
    }
    free(broadcast);
}

static void on_answered(struct call *call)
{
    struct branch *branch = CONTAINER_OF(call, struct branch, call);
    if (call->command->verb == VERB_FLUSH_ALL)
        take_flush_result(branch);
    else if (call->reply)
        statistics_add(&branch->broadcast->totals,
                       (struct span){call->reply->start, block_length(call->reply)});
    block_release(&call->reply);
    leave(branch->broadcast);
}

void broadcast_start(struct request *request)
{
    const struct snapshot *snapshot = request->view->snapshot;
    struct broadcast *broadcast =
        xcalloc(1, sizeof *broadcast + snapshot->server_count * sizeof(struct branch));
    broadcast->request = request;
    broadcast->pending = snapshot->server_count + 1;
    if (request->command.verb == VERB_FLUSH_ALL)
        begin_flush(broadcast);

    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct branch *branch = &broadcast->branches[i];
        branch->broadcast = broadcast;
        branch->server = snapshot->servers[i];
        branch->call = (struct call){.command = &request->command,
                                     .done = on_answered,
                                     .timeout = snapshot->longest_timeout,
                                     .outcome = OUTCOME_DOWN};
        if (branch->server->down)
            on_answered(&branch->call);
        else
            link_send(branch->server, &branch->call);
    }
    leave(broadcast);
}
