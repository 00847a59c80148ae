#include "route/broadcast.h"

#include <stdlib.h>
#include <time.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "job/flushes.h"
#include "proxy/statistics.h"
#include "route/answer.h"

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
        size_t server_count = request->view->snapshot->server_count;
        flushes_end(broadcast->flush_due, server_count > 0 && broadcast->refusals == server_count);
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
    if (request->command.verb == VERB_FLUSH_ALL) {
        broadcast->flush_due = due_time(&request->command);
        flushes_begin(request->view, broadcast->flush_due);
    }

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
