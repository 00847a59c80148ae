#include "route/broadcast.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "job/flushes.h"
#include "route/answer.h"
#include "route/listing.h"
#include "route/slab_stats.h"

struct branch {
    struct call call;
    struct broadcast *broadcast;
    struct server *server;
    unsigned endpoint_version;
};

struct broadcast {
    struct request *request;
    struct command command; /* as the servers get it */
    uint64_t started_at;
    size_t pending; /* branches, and one more until all have been started */
    size_t refusals;
    struct flush flush;
    bool goes_twice;
    struct slab_stats *slabs; /* for `stats items` and `stats slabs` */
    bool lacks_member;        /* one has not answered those */
    struct server **servers;  /* that it goes to */
    size_t server_count;
    struct branch branches[];
};

static stats_reporter *report_stats;
static void (*list_clients)(struct request *request);

void broadcast_set_reporter(stats_reporter *reporter)
{
    report_stats = reporter;
}

void broadcast_set_lister(void (*lister)(struct request *request))
{
    list_clients = lister;
}

static enum stats_topic topic_of(const struct request *request)
{
    return (enum stats_topic)request->command.number;
}

static struct command command_for_servers(const struct request *request)
{
    /* On the wire, the topic stands where a key would. */
    static const char *const words[] = {
        [TOPIC_SETTINGS] = "settings", [TOPIC_ITEMS] = "items", [TOPIC_SLABS] = "slabs"};
    const char *word = request->command.verb == VERB_STATS ? words[topic_of(request)] : NULL;
    return word ? command_make(VERB_STATS, word, strlen(word), "") : request->command;
}

static bool is_second_name(const struct branch *branch)
{
    for (const struct branch *other = branch->broadcast->branches; other < branch; other++)
        if (server_is_same(other->server, branch->server))
            return true;
    return false;
}

static void take_stats(const struct branch *branch)
{
    struct broadcast *broadcast = branch->broadcast;
    const struct request *request = broadcast->request;
    const struct block *reply = branch->call.reply;
    if (!call_succeeded(&branch->call) || !reply)
        broadcast->lacks_member |= snapshot_gives_keys_to(request->view->snapshot, branch->server);
    else if (!broadcast->slabs)
        fleet_stats_note(request->command.space, branch->server, topic_of(request),
                         (struct span){reply->start, block_length(reply)}, broadcast->started_at);
    else if (!is_second_name(branch))
        slab_stats_add(broadcast->slabs, reply);
}

static char *stats_text(const struct broadcast *broadcast)
{
    if (broadcast->slabs)
        return slab_stats_text(broadcast->slabs, broadcast->lacks_member);
    const struct request *request = broadcast->request;
    struct fleet_stats fleet = fleet_stats_combine(request->command.space, broadcast->servers,
                                                   broadcast->server_count, topic_of(request));
    return report_stats(&fleet, request->view->layout->config);
}

static void finish_stats(const struct broadcast *broadcast)
{
    char *text = stats_text(broadcast);
    request_answer(broadcast->request, text);
    free(text);
    slab_stats_free(broadcast->slabs);
}

/* When the flush takes effect, or 0 for at once. */
static uint64_t due_time(const struct command *flush)
{
    int64_t delay = flush->exptime - (flush->exptime > RELATIVE_EXPTIME_MAX ? time(NULL) : 0);
    return delay > 0 ? clock_now() + (uint64_t)delay * SECOND : 0;
}

/*
 * The client gets an error if any server refuses the flush, or if one that owns keys misses it.
 * Any other that misses it only comes to owe it.
 */
static void take_flush_result(struct branch *branch)
{
    struct request *request = branch->broadcast->request;
    struct call *call = &branch->call;
    bool missed = call->outcome != OUTCOME_ANSWERED;
    if (missed || call_succeeded(call))
        ledger_note_flush(branch->server->ledger, due_time(&request->command),
                          missed || (branch->broadcast->flush.due &&
                                     branch->endpoint_version != branch->server->endpoint_version));
    else
        branch->broadcast->refusals++;
    if (missed) {
        if (snapshot_gives_keys_to(request->view->snapshot, branch->server))
            request->call.outcome = call->outcome;
    } else if (!request->call.reply || reply_is_error(call->kind)) {
        block_release(&request->call.reply);
        request->call.reply = block_retain(call->reply);
        request->call.kind = call->kind;
    }
}

static bool goes_to(const struct broadcast *broadcast, const struct server *server)
{
    for (size_t i = 0; i < broadcast->server_count; i++)
        if (server_is_same(broadcast->servers[i], server))
            return true;
    return false;
}

/* No client waits for a mirror, so its servers only come to owe the flush. */
static void flush_mirrors(const struct broadcast *broadcast)
{
    const struct snapshot *snapshot = broadcast->request->view->snapshot;
    const struct layout *layout = snapshot->layout;
    uint32_t space = broadcast->command.space;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        if (!pool->mirror || (space && pool->space != space))
            continue;
        for (size_t i = 0; i < snapshot->server_count; i++) {
            struct server *server = snapshot->servers[i];
            if (snapshot_pool_uses(snapshot, pool->mirror, server) && !goes_to(broadcast, server))
                ledger_note_flush(server->ledger, broadcast->flush.due, true);
        }
    }
}

static void finish_flush(const struct broadcast *broadcast)
{
    struct request *request = broadcast->request;
    size_t server_count = broadcast->server_count;
    bool refused_by_all = server_count > 0 && broadcast->refusals == server_count;
    if (!refused_by_all)
        flush_mirrors(broadcast);
    flushes_end(broadcast->flush, refused_by_all);
    if (!request->call.reply && request->call.outcome == OUTCOME_ANSWERED)
        request->call.outcome = OUTCOME_DOWN;
    request_finish(request);
}

static void send_round(struct broadcast *broadcast);

static void leave(struct broadcast *broadcast)
{
    if (--broadcast->pending > 0)
        return;
    /*
     * A group's other members know nothing of a flush, so it goes round twice. Otherwise:
     * 1. one server is flushed;
     * 2. another member copies an item to it, from a second server;
     * 3. the second is flushed.
     */
    if (broadcast->goes_twice) {
        broadcast->goes_twice = false;
        send_round(broadcast);
        if (--broadcast->pending > 0)
            return;
    }
    if (broadcast->command.verb == VERB_FLUSH_ALL)
        finish_flush(broadcast);
    else
        finish_stats(broadcast);
    free(broadcast->servers);
    free(broadcast);
}

static void take_result(struct branch *branch)
{
    if (branch->call.command->verb == VERB_FLUSH_ALL)
        take_flush_result(branch);
    else
        take_stats(branch);
    block_release(&branch->call.reply);
}

static void on_answered(struct call *call)
{
    struct branch *branch = CONTAINER_OF(call, struct branch, call);
    take_result(branch);
    leave(branch->broadcast);
}

/* Leaves one more pending than there are calls, for the caller to take off. */
static void send_round(struct broadcast *broadcast)
{
    const struct request *request = broadcast->request;
    const struct snapshot *snapshot = request->view->snapshot;
    /* The first round may have spent the request's time, which is no fault of these servers. */
    uint64_t deadline = MAX(request->call.deadline, clock_now() + snapshot->longest_timeout);
    broadcast->pending = 1;
    broadcast->refusals = 0;
    for (size_t i = 0; i < broadcast->server_count; i++) {
        struct branch *branch = &broadcast->branches[i];
        branch->broadcast = broadcast;
        branch->server = broadcast->servers[i];
        branch->endpoint_version = branch->server->endpoint_version;
        branch->call = (struct call){.command = &broadcast->command,
                                     .done = on_answered,
                                     .deadline = deadline,
                                     .timeout = (uint32_t)snapshot->longest_timeout,
                                     .outcome = OUTCOME_DOWN};
        if (branch->server->down) {
            take_result(branch);
        } else {
            broadcast->pending++;
            link_send(branch->server, &branch->call);
        }
    }
}

static bool copies_items(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->handovers[i].progress || snapshot->layout->pools[i].config->replicas > 1)
            return true;
    return false;
}

/* A port that serves one pool reaches only its servers, previous owners included. */
static void choose_servers(struct broadcast *broadcast, const struct snapshot *snapshot,
                           uint32_t space)
{
    const struct pool *pool = space ? layout_pool_in_space(snapshot->layout, space) : NULL;
    broadcast->servers = xcalloc(snapshot->server_count + 1, sizeof(struct server *));
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        if (space ? pool && !pool->mirror_of && snapshot_pool_uses(snapshot, pool, server)
                  : !snapshot_only_mirrors_to(snapshot, server))
            broadcast->servers[broadcast->server_count++] = server;
    }
}

void broadcast_start(struct request *request)
{
    if (request->command.verb == VERB_STATS && topic_of(request) == TOPIC_CACHEDUMP) {
        listing_start(request);
        return;
    }
    if (request->command.verb == VERB_STATS && topic_of(request) == TOPIC_CONNS) {
        list_clients(request);
        return;
    }
    const struct snapshot *snapshot = request->view->snapshot;
    struct broadcast *broadcast =
        xcalloc(1, sizeof *broadcast + snapshot->server_count * sizeof(struct branch));
    choose_servers(broadcast, snapshot, request->command.space);
    broadcast->request = request;
    broadcast->command = command_for_servers(request);
    broadcast->started_at = clock_now();
    if (request->command.verb == VERB_FLUSH_ALL) {
        broadcast->flush = (struct flush){due_time(&request->command), request->command.space != 0};
        broadcast->goes_twice = snapshot->shared && !broadcast->flush.due && copies_items(snapshot);
        flushes_begin(request->view, broadcast->flush);
    } else if (topic_of(request) == TOPIC_ITEMS || topic_of(request) == TOPIC_SLABS) {
        broadcast->slabs = slab_stats_new(topic_of(request) == TOPIC_ITEMS);
    }
    send_round(broadcast);
    leave(broadcast);
}
