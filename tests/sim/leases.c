#include "leases.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "globals.h"
#include "history.h"
#include "setup.h"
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

/* What servers have lately shown each proxy. */
static WORLD struct looks {
    struct {
        uint32_t flags;
        uint64_t at;
    } latest[64];
    size_t count;
    uint32_t leased_id;
    uint64_t leased_until;
} looks[PROXIES_MAX];

void leases_check_store(struct shown_map before, struct shown_map after)
{
    if (!before.id || before.lineage != after.lineage || before.id == after.id)
        return;
    uint64_t claim = before.step + (before.flags - before.id);
    bool keeps_claim = false;
    for (size_t i = 0; i < MAP_ANCESTORS_MAX; i++)
        keeps_claim |= after.ancestors[i] == before.id && after.step == before.step &&
                       after.flags - after.id == before.flags - before.id;
    if ((after.step < claim && !keeps_claim) ||
        (after.step == before.step && after.epoch < before.epoch))
        verdict_fail(NULL,
                     "a map has replaced a higher map or claim\n  step %" PRIu64 ", epoch %" PRIu64
                     " follows claim %" PRIu64 ", epoch %" PRIu64,
                     after.step, after.epoch, claim, before.epoch);
}

void leases_note_look(unsigned process, uint32_t flags)
{
    struct looks *own = &looks[process];
    size_t slot = own->count++ % ARRAY_LENGTH(own->latest);
    own->latest[slot].flags = flags;
    own->latest[slot].at = now();
}

/*
 * A server that is full, or that keeps losing the map, is not expected to show it. What an old one
 * shows is not noted.
 */
static bool may_be_forgetful(void)
{
    enum { LOSSES = 3 };
    size_t losses = 0;
    FOR_EACH_FAULT (fault)
        losses += fault->harm == HARM_ITEMS && fault->servers != ~0U
                      ? LOSSES
                      : fault->harm == HARM_TOKENS || fault->kind == FAULT_EVICTION;
    for (size_t i = 0; i < history.operation_count; i++)
        losses += history.operations[i]->action == ACTION_FLUSH ? 2 : 0;
    return losses >= LOSSES || setup.without_meta;
}

/* Some server has shown the map since the lease's round began, or none while the last lease ran. */
static void check_grounds(const struct map *map, uint64_t until)
{
    struct looks *own = &looks[process_current()];
    uint64_t began = until - MIN(until, map->lease);
    bool continues = own->leased_id == map->id && own->leased_until > began;
    bool has_grounds = false;
    for (size_t i = 0; i < MIN(own->count, ARRAY_LENGTH(own->latest)); i++)
        has_grounds |= own->latest[i].at >= began && (own->latest[i].flags - map->id < MAP_CLAIMS ||
                                                      (continues && own->latest[i].flags == 0));
    own->leased_id = map->id;
    own->leased_until = until;
    /* A delayed flush cuts short the lease that shows here, but not the one that goes on. */
    if (!has_grounds && !map->flush_count && !may_be_forgetful())
        verdict_fail(NULL, "a lease is on a map that no server has shown\n  p%u has map %" PRIu32,
                     process_current(), map->id);
}

void leases_check(const struct map *map, uint64_t until)
{
    unsigned process = process_current();
    struct life *life = history_life_of(process);
    life->first_lease = MIN(life->first_lease, now());
    if (history.promise_ends != NEVER)
        return;
    check_grounds(map, until);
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
    leases.held[process].life = life;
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
