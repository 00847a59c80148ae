#include "finale.h"

#include "daemon.h"
#include "history.h"
#include "members.h"
#include "random.h"
#include "reloads.h"
#include "setup.h"
#include "trace.h"
#include "verdict.h"

#define LONGEST_DELAY (25 * SECOND)

static void try_old_files(void)
{
    size_t changes = history.change_count;
    members_rouse_old_files();
    members_await_rest();
    if (history.change_count != changes)
        verdict_fail(NULL, "an old file has changed the group's placement");
}

static bool has_new_placement(void)
{
    return members_all_route_by(VNODES_UNUSED);
}

static void try_new_file(void)
{
    if (setup_has(HAZARD_KILLS) && one_in(4))
        members_come_or_go(random_below(setup.proxy_count));
    reload_with_novelty();
    if (!scheduler_run_until(has_new_placement, LONGEST_DELAY))
        verdict_fail(NULL, "the group has not taken a new file in time");
    members_await_rest();
}

void finale_try_files(void)
{
    if (setup.has_changes && one_in(3))
        try_old_files();
    if (setup.has_changes && one_in(3))
        try_new_file();
}

void finale_thin_replicas(void)
{
    trace_event("each key is evicted from all its replicas but one");
    history_add_fault(~0U, 0, false);
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++) {
        unsigned others = key->homes & ~(1U << pick_server(key->homes));
        for (; others; others &= others - 1)
            machine_evict_key(machine_numbered((unsigned)__builtin_ctz(others)), key->name);
    }
}
