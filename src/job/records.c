#include "job/records.h"

#include <time.h>

#include "base/log.h"
#include "protocol/reply.h"

bool records_is_touch(const struct command *command, int32_t *exptime)
{
    *exptime = command->exptime;
    if (command->verb != VERB_MG)
        return command->verb == VERB_TOUCH || command->verb == VERB_GAT ||
               command->verb == VERB_GATS;
    struct span token;
    return command->traits & TRAIT_REPEATABLE &&
           reply_find_flag((struct span){command->flags, command->flags_length}, 'T', &token) &&
           text_to_i32(token, exptime);
}

/* What a record of the command has in `expires_by`. UINT32_MAX stands for never. */
static uint32_t expiry_wanted(const struct command *command, bool sent)
{
    int32_t exptime;
    /* A date is by the server's clock, and `expires_by` by the proxy's. */
    if (sent || !records_is_touch(command, &exptime) || exptime < 0 || command_has_date(command))
        return 0;
    if (exptime == 0)
        return UINT32_MAX;
    return (uint32_t)(time(NULL) + exptime);
}

/* Nothing says which keys are stale now, so the server loses them all. */
static void overflow(const struct pool *pool, struct server *server, bool sent)
{
    struct ledger *ledger = server->ledger;
    if (!pool->config->auto_flush) {
        count_one(COUNTER_MISSED_UNRECORDED);
        ledger_lose_track(ledger);
        log_limited("server %s has missed more writes than can be recorded, so all that it holds "
                    "now counts as absent: a larger memory_limit keeps more records",
                    server->address.text);
        return;
    }
    count_one(COUNTER_MISSED_FLUSHED);
    /*
     * A flush that is owed covers every write that never left. Without this test:
     * 1. the janitor sends the flush, while the server is still out of use;
     * 2. a write fails for that reason, and owes another. Under load, that never ends.
     */
    if (sent || !ledger->owes_flush)
        ledger_owe_flush(ledger);
}

bool records_have_room(struct server *server, const struct command *command)
{
    struct missed_record record;
    return !missed_nearly_full() ||
           missed_find(&server->ledger->missed, command->key, command->key_length, &record);
}

/* A record names one stand-in, so the copy on an earlier one is recalled now. */
static bool enter(const struct view *view, const struct pool *pool, struct server *server,
                  const struct command *command, struct missed_record record)
{
    uint32_t displaced;
    record.space = command->space;
    bool entered =
        missed_add(&server->ledger->missed, command->key, command->key_length, record, &displaced);
    if (displaced != record.stand_in)
        records_recall(view, pool, entered ? displaced : record.stand_in, command);
    return entered;
}

/* Other replicas then lack the item, and another proxy could refill them from this server. */
static bool stays_deleted(struct server *server, const struct command *command)
{
    if (command->traits & (TRAIT_DELETES | TRAIT_OVERWRITES | TRAIT_ONLY_CREATES))
        return command->traits & TRAIT_DELETES;
    struct missed_record earlier;
    return missed_find(&server->ledger->missed, command->key, command->key_length, &earlier) &&
           earlier.everywhere;
}

void records_add(const struct view *view, const struct pool *pool, struct server *server,
                 const struct command *command, bool sent, const struct server *stand_in)
{
    struct missed_record record = {.stand_in = stand_in ? stand_in->id : 0,
                                   .expires_by = expiry_wanted(command, sent),
                                   .everywhere =
                                       view->snapshot->shared && stays_deleted(server, command)};
    if (record.expires_by == UINT32_MAX)
        return;
    /* A removed server may never return, and must not crowd out those that will. */
    bool crowding = missed_half_full() && !snapshot_is_member(view->snapshot, server);
    bool has_room = stand_in || (!crowding && records_have_room(server, command));
    if (!has_room || !enter(view, pool, server, command, record))
        overflow(pool, server, sent);
}

/*
 * Without room, it loses all that it took as a stand-in, and none of its own keys. But a group's
 * members share only watermarks over every key.
 */
void records_add_stand_in(const struct view *view, const struct pool *pool, struct server *server,
                          const struct command *command)
{
    if (enter(view, pool, server, command, (struct missed_record){0}))
        return;
    if (view->snapshot->shared)
        ledger_lose_track(server->ledger);
    else
        ledger_arm(server->ledger, &server->ledger->stand_in);
}

void records_recall(const struct view *view, const struct pool *pool, uint32_t stand_in,
                    const struct command *command)
{
    struct server *server = stand_in ? snapshot_server(view->snapshot, stand_in) : NULL;
    if (!server || !pool || !pool->ring)
        return;
    /* A stand-in that has since become the owner holds the newest value. */
    if (pool_owner(pool, pool_position(pool, command->key, command->key_length))->server != server)
        records_add_stand_in(view, pool, server, command);
}
