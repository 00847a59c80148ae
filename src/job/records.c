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
    return command->traits & TRAIT_REPEATABLE && command_find_flag(command, 'T', &token) &&
           text_to_i32(token, exptime);
}

uint32_t records_expiry(const struct command *command, bool sent)
{
    int32_t exptime;
    /* A date is by the server's clock, and `expires_by` by the proxy's. */
    if (sent || !records_is_touch(command, &exptime) || exptime < 0 || command_has_date(command))
        return 0;
    if (exptime == 0)
        return RECORDS_NEVER;
    return (uint32_t)(time(NULL) + exptime);
}

void records_add(const struct view *view, struct server *server, const struct command *command,
                 uint32_t expires_by, enum missed_origin origin)
{
    struct ledger *ledger = server->ledger;
    struct missed_record record = {
        .space = command->space, .expires_by = expires_by, .origin = origin};
    if (expires_by == RECORDS_NEVER)
        return;
    /* A removed server may never return, and must not crowd out those that will. */
    bool crowds = missed_half_full() && !snapshot_has_node(view->snapshot, server);
    if (!crowds && missed_add(&ledger->missed, command->key, command->key_length, record))
        return;
    count_one(COUNTER_MISSED_UNRECORDED);
    ledger_lose_track(ledger);
    log_limited("server %s has missed more writes than can be recorded, so it will lose all its "
                "keys: a larger memory_limit keeps more records",
                server->address.text);
}
