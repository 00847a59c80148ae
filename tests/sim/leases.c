#include "leases.h"

#include <inttypes.h>
#include <string.h>

#include "globals.h"
#include "history.h"
#include "verdict.h"

struct step {
    uint64_t number;
    uint64_t first_epoch;
};

static WORLD struct {
    uint32_t lineage;
    struct step newest; /* that has served */
    struct step previous;
    struct {
        const struct life *life;
        uint64_t step;
        uint64_t until;
    } held[PROXIES_MAX];
} leases;

void leases_check(const struct map *map, uint64_t until)
{
    unsigned process = process_current();
    if (history.promise_ends != NEVER)
        return;
    /* Proxies that start a pool at once may each serve by a first map for a moment. */
    if (map->lineage != leases.lineage)
        memset(&leases, 0, sizeof leases);
    leases.lineage = map->lineage;
    if (map->step > leases.newest.number) {
        if (map->epoch <= leases.newest.first_epoch)
            verdict_fail(NULL, "two rival steps have served\n  p%u has the second, %" PRIu64,
                         process, map->step);
        leases.previous = leases.newest;
        leases.newest = (struct step){map->step, map->epoch};
    }
    leases.held[process].life = history_life_of(process);
    leases.held[process].step = map->step;
    leases.held[process].until = until;
    for (unsigned i = 0; i < PROXIES_MAX; i++)
        if (leases.held[i].until > now() && leases.held[i].life->until == NEVER &&
            leases.held[i].step < leases.previous.number)
            verdict_fail(NULL,
                         "a lease is two steps behind\n  p%u has step %" PRIu64 ", and %" PRIu64
                         " has served",
                         i, leases.held[i].step, leases.newest.number);
}
