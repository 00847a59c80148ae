#include "control/farewell.h"

#include "base/clock.h"
#include "base/log.h"

#define ADVICE "Set state_dir to keep this across a restart"

static bool hides_old_copies(const struct regained *regained)
{
    for (size_t i = 0; i < regained->count; i++)
        if (regained->marks[i].watermark->token != 0)
            return true;
    return regained->ledger->blanket.token != 0;
}

static void warn_of_server(const struct server *server, const struct regained *regained)
{
    struct ledger *ledger = server->ledger;
    const char *address = server->address.text;
    size_t count = ledger->missed.count;
    if (ledger_flush_owed(ledger) || ledger->debt.due_lost)
        log_warning("server %s still owes a flush, and will serve stale values: flush or restart "
                    "it before it is used again. " ADVICE,
                    address);
    else if (count > 0)
        log_warning("server %s has missed writes to %zu key%s, and will serve stale values: flush "
                    "or restart it before it is used again. " ADVICE,
                    address, count, count == 1 ? "" : "s");
    else if (hides_old_copies(regained))
        log_warning("server %s may hold old copies that only this process hides: flush it before "
                    "it is used again. " ADVICE,
                    address);
}

void farewell_warn(const struct snapshot *snapshot)
{
    clock_refresh();
    for (size_t i = 0; i < snapshot->server_count; i++)
        warn_of_server(snapshot->servers[i], &snapshot->regained[i]);
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (handover_needs_servers(&snapshot->handovers[i], clock_now()))
            log_warning("pool %s: the hand-over ends here, so keys that have not moved will miss: "
                        "flush their previous owners before those get keys back. " ADVICE,
                        snapshot->layout->pools[i].config->name);
}
