#include "route/broadcast.h"

#include <stdlib.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "job/pause.h"
#include "route/answer.h"
#include "route/listing.h"
#include "route/reach.h"
#include "route/slab_stats.h"

struct branch {
    struct call call;
    struct broadcast *broadcast;
    struct server *server;
};

struct broadcast {
    struct request *request;
    struct command command; /* as the servers get it */
    uint64_t started_at;
    size_t pending;           /* branches, and one more until all have been started */
    struct slab_stats *slabs; /* for `stats items` and `stats slabs` */
    bool lacks_owner;         /* a server with keys has not answered those */
    struct server **servers;  /* that it goes to */
    size_t server_count;
    struct branch branches[];
};

struct stats_hooks stats_hooks;

/* A reset asks the servers for their figures, to count from there. It leaves theirs alone. */
static enum stats_topic topic_of(const struct request *request)
{
    enum stats_topic topic = (enum stats_topic)request->command.number;
    return topic == TOPIC_RESET ? TOPIC_GENERAL : topic;
}

static struct command command_for_servers(const struct request *request)
{
    /* On the wire, the topic stands where a key would. */
    static const char *const words[] = {
        [TOPIC_SETTINGS] = "settings", [TOPIC_ITEMS] = "items", [TOPIC_SLABS] = "slabs"};
    const char *word = words[topic_of(request)];
    return word ? command_make(VERB_STATS, word, strlen(word), "") : request->command;
}

static bool is_later_alias(const struct branch *branch)
{
    for (const struct branch *other = branch->broadcast->branches; other < branch; other++)
        if (server_is_same(other->server, branch->server))
            return true;
    return false;
}

/* The map, and a mark for each name that the memcached has. */
static unsigned count_own_items(const struct branch *branch)
{
    const struct broadcast *broadcast = branch->broadcast;
    unsigned count = 1;
    for (size_t i = 0; i < broadcast->server_count; i++)
        count += broadcast->servers[i]->name.is_looked_up &&
                 broadcast->servers[i]->machine == branch->server->machine;
    return count;
}

static void take_stats(const struct branch *branch)
{
    struct broadcast *broadcast = branch->broadcast;
    const struct request *request = broadcast->request;
    const struct block *reply = branch->call.reply;
    if (!call_succeeded(&branch->call) || !reply)
        broadcast->lacks_owner |= layout_gives_keys_to(request->view->layout, branch->server);
    else if (!broadcast->slabs)
        fleet_stats_note(request->command.space, branch->server, topic_of(request),
                         block_span(reply), count_own_items(branch), broadcast->started_at);
    else if (!is_later_alias(branch))
        slab_stats_add(broadcast->slabs, reply);
}

static char *stats_text(const struct broadcast *broadcast)
{
    if (broadcast->slabs)
        return slab_stats_text(broadcast->slabs, broadcast->lacks_owner);
    const struct request *request = broadcast->request;
    if (request->command.number == TOPIC_RESET) {
        fleet_stats_reset(request->command.space);
        stats_hooks.reset(request->command.space);
        return xstrdup("RESET\r\n");
    }
    struct fleet_stats fleet = fleet_stats_combine(request->command.space, broadcast->servers,
                                                   broadcast->server_count, topic_of(request));
    return stats_hooks.report(&fleet, request->view->layout->config);
}

static void leave(struct broadcast *broadcast)
{
    if (--broadcast->pending > 0)
        return;
    char *text = stats_text(broadcast);
    request_answer(broadcast->request, text);
    free(text);
    free(broadcast->slabs);
    free(broadcast->servers);
    free(broadcast);
}

static void on_answered(struct call *call)
{
    struct branch *branch = CONTAINER_OF(call, struct branch, call);
    take_stats(branch);
    block_release(&call->reply);
    leave(branch->broadcast);
}

static void ask(struct broadcast *broadcast, struct server *server)
{
    const struct request *request = broadcast->request;
    struct branch *branch = &broadcast->branches[broadcast->server_count];
    broadcast->servers[broadcast->server_count++] = server;
    *branch = (struct branch){.broadcast = broadcast, .server = server};
    branch->call = (struct call){.command = &broadcast->command,
                                 .done = on_answered,
                                 .deadline = request->call.deadline,
                                 .timeout = (uint32_t)request->view->snapshot->longest_timeout,
                                 .outcome = OUTCOME_DOWN};
    if (server->down) {
        take_stats(branch);
    } else {
        broadcast->pending++;
        link_send(server, &branch->call);
    }
}

struct held_listing {
    struct task task;
    struct request *request;
};

/* Without a lease, nothing says which servers have the keys. */
static void list_with_lease(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct held_listing, task)->request;
    bool waits =
        current_view && reach_state(current_view->snapshot, request->command.space) == REACH_SOON;
    if (waits && clock_now() < request->call.deadline) {
        pause_task(task);
        return;
    }
    free(CONTAINER_OF(task, struct held_listing, task));
    if (waits || !current_view)
        request_answer(request, LISTING_ERROR "the map cannot be read\r\n");
    else
        listing_start(request);
}

void broadcast_start(struct request *request)
{
    if (topic_of(request) == TOPIC_CACHEDUMP || listing_is_streamed(&request->command)) {
        struct held_listing *held = xmalloc(sizeof *held);
        *held = (struct held_listing){.task.run = list_with_lease, .request = request};
        list_with_lease(&held->task);
        return;
    }
    if (topic_of(request) == TOPIC_CONNS) {
        stats_hooks.list_clients(request);
        return;
    }
    const struct snapshot *snapshot = request->view->snapshot;
    struct broadcast *broadcast =
        xcalloc(1, sizeof *broadcast + snapshot->server_count * sizeof(struct branch));
    broadcast->servers = xcalloc(snapshot->server_count, sizeof(struct server *));
    broadcast->pending = 1;
    broadcast->request = request;
    broadcast->command = command_for_servers(request);
    broadcast->started_at = clock_now();
    if (topic_of(request) == TOPIC_ITEMS || topic_of(request) == TOPIC_SLABS)
        broadcast->slabs = slab_stats_new(topic_of(request) == TOPIC_ITEMS);
    uint32_t space = request->command.space; /* a plain port shows the whole proxy */
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (space ? reach_has_server(snapshot, space, snapshot->servers[i])
                  : snapshot_clients_use(snapshot, snapshot->servers[i]))
            ask(broadcast, snapshot->servers[i]);
    leave(broadcast);
}
