#include "route/flush.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "backend/link.h"
#include "backend/own.h"
#include "base/alloc.h"
#include "job/flushes.h"
#include "job/pause.h"
#include "route/answer.h"
#include "route/permission.h"
#include "route/reach.h"

struct flush {
    struct request *request;
    struct task step;
    struct view *view;      /* or NULL */
    struct command command; /* as the servers get it */
    int64_t delay;          /* in seconds, once it is known */
    unsigned rounds_left;
    uint64_t next_round;
    size_t pending;
    bool is_taken;      /* by some server */
    bool has_timed_out; /* on some server */
    bool was_in_lease;  /* since its last round */
    uint64_t *counts;   /* for each pool, what its lease's `flushes_posted` has to reach */
    uint32_t space;     /* that is being flushed */
    size_t spaces_left;
    uint32_t spaces[]; /* several if rules keep its client from some of the port's pools */
};

struct branch {
    struct call call;
    struct flush *flush;
    struct server *server;
};

#define FOR_EACH_REACHED(flush) FOR_EACH_REACHED_POOL ((flush)->view->layout, (flush)->space)

static void begin(struct task *task);

static void take_next_space(struct flush *flush)
{
    flush->space = flush->spaces[--flush->spaces_left];
    flush->is_taken = false;
    flush->step.run = begin;
    loop_defer(&flush->step);
}

static void end(struct flush *flush)
{
    if (flush->spaces_left > 0) {
        take_next_space(flush);
        return;
    }
    struct call *call = &flush->request->call;
    if (call->outcome == OUTCOME_ANSWERED && !call->reply) {
        call->kind = REPLY_OK;
        call->reply = block_copy("OK\r\n", strlen("OK\r\n"));
    }
    request_finish(flush->request);
    if (flush->view)
        view_release(flush->view);
    free(flush->counts);
    free(flush);
}

static void fail(struct flush *flush, enum outcome outcome)
{
    flush->request->call.outcome = (uint8_t)outcome;
    end(flush);
}

static bool is_out_of_time(const struct flush *flush)
{
    return !current_view || clock_now() >= flush->request->call.deadline;
}

static void wait_then(struct flush *flush, void (*step)(struct task *task))
{
    flush->step.run = step;
    pause_task(&flush->step);
}

/* A flush that is answered with an error hides the old values all the same. */
static void miss_everywhere(const struct view *view, uint32_t space)
{
    const struct snapshot *snapshot = view->snapshot;
    flushes_begin(view, space);
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (reach_has_server(snapshot, space, snapshot->servers[i]))
            ledger_miss_flush(snapshot->servers[i]->ledger);
    flushes_end(space);
}

static void await_maps(struct task *task)
{
    struct flush *flush = CONTAINER_OF(task, struct flush, step);
    bool has_leases = true;
    bool is_posted = true;
    bool is_void = false;
    FOR_EACH_REACHED (flush) {
        has_leases &= pool_has_lease(pool);
        is_posted &= pool->lease->flushes_posted >= flush->counts[pool->index];
        is_void |= !pool_has_lease(pool) && pool_is_void(pool);
        if (!snapshot_pool_is_live(flush->view->snapshot, pool))
            flush->request->call.outcome = OUTCOME_DOWN;
    }
    bool is_late = is_out_of_time(flush);
    flush->was_in_lease |= has_leases;
    if (is_late && !flush->was_in_lease && flush->delay == 0)
        miss_everywhere(flush->view, flush->space);
    if ((has_leases && is_posted) || (flush->was_in_lease && is_late && flush->delay == 0) ||
        flush->request->call.outcome == OUTCOME_DOWN)
        end(flush);
    else if (is_late)
        fail(flush, OUTCOME_TIMEOUT);
    else
        wait_then(flush, is_void ? begin : await_maps);
}

static void tell_maps(struct flush *flush)
{
    uint64_t due = flush->delay > 0 ? clock_now() + (uint64_t)flush->delay * SECOND : 0;
    flush->was_in_lease = false;
    flush->counts = xreallocarray(flush->counts, flush->view->layout->pool_count, sizeof(uint64_t));
    FOR_EACH_REACHED (flush) {
        uint32_t space = pool->config->port_only ? 0 : flush->space;
        flush->counts[pool->index] = lease_note_flush(pool->lease, space, due);
        if (!due && pool->mirror && flush->view == current_view)
            flushes_reach_mirror(pool->mirror);
    }
    wait_then(flush, await_maps);
}

static void send_round(struct flush *flush, enum verb verb, const char *topic);

static bool has_copies(const struct flush *flush, const struct pool *pool)
{
    return flush->view->snapshot->handovers[pool->index].progress || pool->config->replicas > 1;
}

/*
 * Other proxies know nothing of a flush, so it goes round twice where items are copied. Otherwise:
 * 1. one server is flushed;
 * 2. another proxy copies an item to it, from a second server;
 * 3. the second is flushed.
 */
static void flush_now(struct flush *flush)
{
    flush->delay = 0;
    flush->rounds_left = 1;
    FOR_EACH_REACHED (flush)
        if (has_copies(flush, pool))
            flush->rounds_left = 2;
    flushes_begin(flush->view, flush->space);
    send_round(flush, VERB_FLUSH_ALL, "");
}

static void await_next_round(struct task *task)
{
    struct flush *flush = CONTAINER_OF(task, struct flush, step);
    if (current_view && clock_now() < flush->next_round)
        wait_then(flush, await_next_round);
    else
        send_round(flush, VERB_FLUSH_ALL, "");
}

/* With replicas every flush pauses, and clients such as Dalli give up after a second. */
static uint64_t pause_for(const struct flush *flush, const struct pool *pool)
{
    if (pool->config->replicas > 1)
        return pool->config->lease / 4;
    return has_copies(flush, pool) ? pool->config->lease : 0;
}

/* Gives the copies that were fetched before the first round time to land before the second. */
static void pause_between_rounds(struct flush *flush)
{
    uint64_t pause = 0;
    FOR_EACH_REACHED (flush)
        pause = MAX(pause, pause_for(flush, pool));
    uint64_t deadline = flush->request->call.deadline;
    uint64_t time_left = deadline - MIN(deadline, clock_now());
    flush->next_round = clock_now() + MIN(pause, time_left / 2);
    wait_then(flush, await_next_round);
}

static void on_round_over(struct task *task)
{
    struct flush *flush = CONTAINER_OF(task, struct flush, step);
    bool has_flushed = flush->command.verb == VERB_FLUSH_ALL;
    if (has_flushed && --flush->rounds_left > 0) {
        pause_between_rounds(flush);
        return;
    }
    if (has_flushed)
        flushes_end(flush->space);
    if (!has_flushed && flush->command.key_length == 0) { /* it has asked for the time */
        if (flush->delay > 0)
            send_round(flush, VERB_STATS, "settings");
        else
            flush_now(flush);
    } else if (has_flushed ? flush->is_taken : !flush->request->call.reply) {
        tell_maps(flush);
    } else {
        end(flush);
    }
}

static void note_refusal(struct flush *flush, struct span line)
{
    struct call *call = &flush->request->call;
    block_release(&call->reply);
    call->reply = block_copy(line.start, line.length);
    call->kind = span_starts_with(line, "CLIENT_ERROR") ? REPLY_CLIENT_ERROR : REPLY_SERVER_ERROR;
}

/*
 * Nobody reads a server that is out, or has no keys, until it has been cleaned. From any other,
 * proxies may go on copying for a lease, so then its whole pool is flushed again.
 */
static void note_missed(struct flush *flush, struct server *server, enum outcome outcome)
{
    const struct snapshot *snapshot = flush->view->snapshot;
    enum presence presence = server->ledger->map.presence;
    bool is_read = (presence == PRESENCE_IN || presence == PRESENCE_LEAVING) &&
                   snapshot_needs_server(snapshot, server);
    ledger_miss_flush(server->ledger);
    FOR_EACH_REACHED (flush)
        if (is_read && has_copies(flush, pool) && snapshot_pool_uses(snapshot, pool, server))
            miss_everywhere(flush->view, pool->space);
    if (layout_gives_keys_to(snapshot->layout, server) ||
        (presence != PRESENCE_OUT && snapshot_needs_server(snapshot, server)))
        flush->request->call.outcome = (uint8_t)outcome;
}

static void take_statistics(struct flush *flush, struct span reply)
{
    static const char refusal[] = "CLIENT_ERROR flush_all not allowed\r\n";
    uint64_t now;
    if (text_to_u64(own_statistic(reply, "time"), &now))
        flush->delay = flush->request->command.exptime - (int64_t)now;
    if (span_is(own_statistic(reply, "flush_enabled"), "no"))
        note_refusal(flush, (struct span){refusal, strlen(refusal)});
}

static void leave(struct flush *flush)
{
    flush->step.run = on_round_over;
    if (--flush->pending == 0)
        loop_defer(&flush->step);
}

static void on_answered(struct call *call)
{
    struct branch *branch = CONTAINER_OF(call, struct branch, call);
    struct flush *flush = branch->flush;
    struct span reply = call->reply ? block_span(call->reply) : (struct span){"", 0};
    if (flush->command.verb == VERB_STATS)
        take_statistics(flush, reply);
    else if (call->outcome != OUTCOME_ANSWERED)
        note_missed(flush, branch->server, call->outcome);
    else if (reply_is_error(call->kind))
        note_refusal(flush, reply);
    else
        flush->is_taken = true;
    flush->has_timed_out |=
        flush->command.verb == VERB_FLUSH_ALL && call->outcome == OUTCOME_TIMEOUT;
    block_release(&call->reply);
    free(branch);
    leave(flush);
}

static void send_round(struct flush *flush, enum verb verb, const char *topic)
{
    const struct snapshot *snapshot = flush->view->snapshot;
    /* An earlier round may have spent the request's time, which is no fault of these servers. */
    uint64_t deadline = MAX(flush->request->call.deadline, clock_now() + snapshot->longest_timeout);
    flush->command = command_make(verb, topic, strlen(topic), "");
    flush->pending = 1;
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        if (!reach_has_server(snapshot, flush->space, server))
            continue;
        /* It has cost the last round a time-out, and is flushed when it is back. */
        bool is_silent = verb == VERB_FLUSH_ALL && flush->has_timed_out && server->failures > 0;
        if (server_is_up(server) && !is_silent) {
            struct branch *branch = xmalloc(sizeof *branch);
            *branch = (struct branch){.call = {.command = &flush->command,
                                               .done = on_answered,
                                               .deadline = deadline,
                                               .timeout = (uint32_t)snapshot->longest_timeout},
                                      .flush = flush,
                                      .server = server};
            flush->pending++;
            link_send(server, &branch->call);
        } else if (verb == VERB_FLUSH_ALL) {
            note_missed(flush, server, is_silent ? OUTCOME_TIMEOUT : OUTCOME_DOWN);
        }
    }
    leave(flush);
}

static void begin(struct task *task)
{
    struct flush *flush = CONTAINER_OF(task, struct flush, step);
    const struct command *command = &flush->request->command;
    enum reach_state state =
        current_view ? reach_state(current_view->snapshot, flush->space) : REACH_NONE;
    if (state == REACH_NONE || (state == REACH_SOON && is_out_of_time(flush))) {
        if (state == REACH_SOON && command->exptime <= 0)
            miss_everywhere(current_view, flush->space);
        fail(flush, state == REACH_NONE ? OUTCOME_DOWN : OUTCOME_TIMEOUT);
        return;
    }
    if (state == REACH_SOON) {
        wait_then(flush, begin);
        return;
    }
    if (flush->view)
        view_release(flush->view);
    flush->view = view_acquire();
    /* A date is by the servers' clock. This proxy's counts only if none of them tells the time. */
    bool is_date = command->exptime > RELATIVE_EXPTIME_MAX;
    flush->delay = command->exptime - (is_date ? time(NULL) : 0);
    if (command->exptime > 0)
        send_round(flush, VERB_STATS, is_date ? "" : "settings");
    else
        flush_now(flush);
}

void flush_start(struct request *request)
{
    size_t most = current_view->layout->pool_count + 1;
    struct flush *flush = xcalloc(1, sizeof *flush + most * sizeof *flush->spaces);
    flush->request = request;
    flush->spaces[0] = request->command.space;
    flush->spaces_left = current_view->rules ? permission_scope_flush(request, flush->spaces) : 1;
    if (flush->spaces_left > 0)
        take_next_space(flush);
    else
        free(flush);
}
