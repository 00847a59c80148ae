#include "route/mirror_servers.h"

#include <stdlib.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

/* Of memory_limit. The rest of the records' memory is for servers that clients depend on. */
enum { RECORDS_SHARE = 32 };

struct holding {
    const struct member *members[REPLICAS_MAX + HANDOVER_OWNERS_MAX]; /* the replicas first */
    size_t replica_count;
    size_t count;
};

static void find_holding(struct holding *holding, const struct view *view, const struct pool *pool,
                         const struct command *command)
{
    const char *key = command->key;
    size_t length = command->key_length;
    const struct handover *handover = &view->snapshot->handovers[pool->index];
    holding->count = holding->replica_count =
        pool_replicas(pool, pool_position(pool, key, length), holding->members);
    if (handover->progress)
        holding->count += handover_previous_owners(handover, 0, HANDOVER_LAYOUTS_MAX,
                                                   layout_space_of(view->layout, pool, key, length),
                                                   key, length, holding->members + holding->count);
}

static bool is_in(const struct holding *holding, const struct server *server)
{
    for (size_t i = 0; i < holding->count; i++)
        if (server_is_same(holding->members[i]->server, server))
            return true;
    return false;
}

/* A pending blanket hides the key already, and all others. */
static bool is_hidden(const struct server *server)
{
    return server->ledger->blanket.token == WATERMARK_PENDING;
}

static void lose_track(struct server *server)
{
    ledger_lose_track(server->ledger);
    log_limited("mirror server %s has missed more writes than can be recorded, so all that it "
                "holds now counts as absent",
                server->address.text);
}

static void bound_records(const struct view *view, struct server *server)
{
    if (missed_bytes() > view->layout->config->memory_limit / RECORDS_SHARE && !is_hidden(server))
        lose_track(server);
}

enum mirror_state mirror_servers_state(const struct view *view, const struct pool *mirror,
                                       const struct command *command)
{
    struct holding own;
    struct holding source;
    find_holding(&own, view, mirror, command);
    find_holding(&source, view, mirror->mirror_of, command);

    bool has_replica = false;
    bool owes_flush = false;
    for (size_t i = 0; i < own.count; i++) {
        struct server *server = own.members[i]->server;
        /* By an alias or a hand-over. A late write there would undo a client's. */
        if (is_in(&source, server))
            return MIRROR_AWAY;
        /* A job would leave a record, which the whole group would have to make up for. */
        if (server->down && view->snapshot->shared)
            return MIRROR_AWAY;
        if (server->down && command->traits & TRAIT_WRITES)
            bound_records(view, server);
        has_replica |= i < own.replica_count && !server->down;
        owes_flush |= !server->down && server->ledger->owes_flush;
    }
    if (!has_replica)
        return MIRROR_AWAY;
    /* Until then, a write by the old rules may be under way that no errand will follow. */
    return owes_flush || !view_is_settled(view, mirror) ? MIRROR_SOON : MIRROR_READY;
}

void mirror_servers_record(const struct view *view, const struct pool *mirror,
                           const struct command *command)
{
    if (view->snapshot->shared && view == current_view) /* a promotion there spares no key */
        return;
    struct holding own;
    struct holding source;
    find_holding(&own, view, mirror, command);
    source.count = 0;
    if (mirror->mirror_of)
        find_holding(&source, view, mirror->mirror_of, command);
    else /* its previous owners are now the source's servers, which took the write */
        own.count = own.replica_count;

    struct missed_record record = {
        .space = layout_space_of(view->layout, mirror, command->key, command->key_length)};
    for (size_t i = 0; i < own.count; i++) {
        struct server *server = own.members[i]->server;
        uint32_t displaced;
        if (is_in(&source, server))
            continue;
        if (mirror->mirror_of)
            bound_records(view, server);
        if (!is_hidden(server) && !missed_add(&server->ledger->missed, command->key,
                                              command->key_length, record, &displaced))
            lose_track(server);
    }
}

void mirror_servers_disown(const struct view *left, const struct pool *mirror)
{
    for (size_t i = 0; i < mirror->member_count; i++) {
        struct server *server = mirror->members[i].server;
        if (snapshot_only_mirrors_to(left->snapshot, server) &&
            !snapshot_only_mirrors_to(current_view->snapshot, server))
            ledger_lose_track(server->ledger);
    }
}

struct straggler {
    struct call call;
    struct command command;
};

static void on_straggler_done(struct call *call)
{
    block_release(&call->reply);
    free(CONTAINER_OF(call, struct straggler, call));
}

/* One call that passes its deadline fails all those on its connection. */
static void hurry(const struct view *view, const struct pool *mirror, struct server *server)
{
    if (tally_get(&server->lanes[loop_index()].queue_depth) == 0 ||
        !snapshot_only_mirrors_to(view->snapshot, server))
        return;
    struct straggler *straggler = xmalloc(sizeof *straggler);
    straggler->command = command_make(VERB_VERSION, "", 0, "");
    straggler->call = (struct call){.command = &straggler->command,
                                    .done = on_straggler_done,
                                    .deadline = clock_now() + mirror->config->deadline,
                                    .timeout = (uint32_t)mirror->config->timeout};
    link_send(server, &straggler->call);
}

void mirror_servers_hurry(const struct view *view, const struct pool *mirror)
{
    const struct handover *handover = &view->snapshot->handovers[mirror->index];
    for (size_t i = 0; i < mirror->member_count; i++)
        hurry(view, mirror, mirror->members[i].server);
    for (size_t i = 0; i < handover->server_count; i++)
        if (!pool_has_server(mirror, handover->servers[i]))
            hurry(view, mirror, handover->servers[i]);
}
