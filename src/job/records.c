#include "job/records.h"

#include "base/log.h"

static void overflow(const struct pool *pool, struct server *server, bool sent)
{
    count_one(pool->config->auto_flush ? COUNTER_MISSED_FLUSHED : COUNTER_MISSED_UNRECORDED);
    if (!pool->config->auto_flush)
        log_limited("server %s has missed more writes than can be recorded, and may serve stale "
                    "values: flush it, or set auto_flush",
                    server->address.text);
    /* A flush that is owed covers every write that never left. Owing anew would never end. */
    else if (sent || !server->owes_flush)
        server_owe_flush(server);
}

bool records_have_room(struct server *server, const struct command *command)
{
    struct missed_record record;
    return !missed_nearly_full() ||
           missed_find(&server->missed, command->key, command->key_length, &record);
}

static void enter(const struct view *view, const struct pool *pool, struct server *server,
                  const struct command *command, bool sent, uint32_t stand_in)
{
    uint32_t displaced;
    if (!missed_add(&server->missed, command->key, command->key_length, stand_in, &displaced)) {
        overflow(pool, server, sent);
        records_recall(view, pool, stand_in, command);
    } else if (displaced != stand_in) {
        records_recall(view, pool, displaced, command);
    }
}

void records_add(const struct view *view, const struct pool *pool, struct server *server,
                 const struct command *command, bool sent, const struct server *stand_in)
{
    /* A removed server may never return, and must not crowd out those that will. */
    bool crowding = missed_half_full() && !snapshot_is_member(view->snapshot, server);
    if (stand_in || (!crowding && records_have_room(server, command)))
        enter(view, pool, server, command, sent, stand_in ? stand_in->id : 0);
    else
        overflow(pool, server, sent);
}

void records_recall(const struct view *view, const struct pool *pool, uint32_t stand_in,
                    const struct command *command)
{
    struct server *server = stand_in ? snapshot_server(view->snapshot, stand_in) : NULL;
    if (!server || !pool->ring)
        return;
    /* A stand-in that has since become the owner holds the newest value. */
    if (pool_owner(pool, pool_position(pool, command->key, command->key_length))->server != server)
        enter(view, pool, server, command, false, 0);
}
