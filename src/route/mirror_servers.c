#include "route/mirror_servers.h"

#include <stdlib.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"

/* Of memory_limit. The rest of the records' memory is for servers that clients depend on. */
enum { RECORDS_SHARE = 32 };

enum mirror_state mirror_servers_state(const struct view *view, const struct pool *mirror,
                                       const struct command *command)
{
    const struct member *replicas[REPLICAS_MAX];
    size_t count =
        pool_replicas(mirror, pool_position(mirror, command->key, command->key_length), replicas);
    /* By an alias or a hand-over. A late write there would undo a client's. */
    bool is_away = count == 0 || mirror->mirroring.is_in_use;
    for (size_t i = 0; i < count; i++)
        is_away |= replicas[i]->server->down;
    if (is_away)
        return MIRROR_AWAY;
    return view_is_settled(view, mirror) ? MIRROR_READY : MIRROR_SOON;
}

/* Only so that its hit rate is true. It is cleaned before any client reads it. */
void mirror_servers_record(const struct view *view, const struct pool *mirror,
                           const struct command *command)
{
    if (!mirror->mirror_of || mirror->mirroring.is_in_use ||
        missed_bytes() > view->layout->config->memory_limit / RECORDS_SHARE)
        return;
    const struct member *replicas[REPLICAS_MAX];
    struct missed_record record = {.space = mirror->space, .origin = MISSED_COPY};
    for (size_t i = pool_replicas(mirror, pool_position(mirror, command->key, command->key_length),
                                  replicas);
         i > 0; i--)
        missed_add(&replicas[i - 1]->server->ledger->missed, command->key, command->key_length,
                   record);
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
    for (size_t i = 0; i < mirror->member_count; i++)
        hurry(view, mirror, mirror->members[i].server);
}
