#include "promise.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "globals.h"
#include "history.h"
#include "proxies.h"
#include "setup.h"
#include "timeline.h"
#include "trace.h"

#define LOCK_PREFIX "mcring:lock:"

/* One that has landed after its lock was lost, or after a flush whose pause it has outlasted. */
struct late_copy {
    unsigned thread;
    uint64_t sent;
    uint64_t landed;
    uint64_t released; /* its lock, or NEVER */
};

static WORLD struct {
    unsigned shared;  /* a bit for each server that all files have had */
    uint64_t step;    /* the highest that any proxy has gone by */
    uint32_t ids[64]; /* of the latest maps of that step */
    size_t id_count;
    struct {
        const struct life *life;
        uint64_t step;
    } known[PROXIES_MAX];
    uint64_t lock_lost_at[KEYS_MAX]; /* until the holder lets go; else 0 */
    struct late_copy late_copies[KEYS_MAX];
} promise;

/* A proxy that runs alone, and throughout, needs no server to remember anything. */
static bool needs_shared_server(void)
{
    return setup_is_group() || setup_has(HAZARD_STOPS | HAZARD_KILLS);
}

static unsigned shared_and_well(void)
{
    unsigned servers = 0;
    for (unsigned i = 0; i < SERVER_COUNT; i++)
        if (promise.shared >> i & 1 && !history_has_fault(1U << i, now(), now()))
            servers |= 1U << i;
    return servers;
}

void promise_start_afresh(void)
{
    promise.shared = setup.placement.pools[0].nodes;
}

void promise_amend_file(void)
{
    unsigned *nodes = &setup.placement.pools[0].nodes;
    if (!needs_shared_server() || !setup_has(HAZARD_STOPS | HAZARD_KILLS | HAZARD_OUTAGES |
                                             HAZARD_PARTITIONS | HAZARD_FREEZES))
        return;
    unsigned well = shared_and_well();
    if (!(*nodes & well))
        *nodes |= 1U << pick_server(well ? well : promise.shared);
    promise.shared &= *nodes;
    promise_review();
}

bool promise_spares(unsigned server)
{
    return !needs_shared_server() || shared_and_well() & ~(1U << server) ||
           (!setup_has(HAZARD_CHANGES) && !history_has_fault(~0U, now(), now()));
}

void promise_note_map(const struct map *map)
{
    promise.known[process_current()].life = history_life_of(process_current());
    promise.known[process_current()].step = map->step;
    if (map->step > promise.step)
        promise.id_count = 0;
    promise.step = MAX(promise.step, map->step);
    if (map->step == promise.step)
        promise.ids[promise.id_count++ % ARRAY_LENGTH(promise.ids)] = map->id;
}

static bool has_newest_map(unsigned server)
{
    uint32_t flags = machine_map_flags(machine_numbered(server));
    for (size_t i = 0; i < MIN(promise.id_count, ARRAY_LENGTH(promise.ids)); i++)
        if (flags - promise.ids[i] < MAP_CLAIMS)
            return true;
    return false;
}

static bool runs_with_newest_map(unsigned process)
{
    return promise.known[process].life && promise.known[process].life->until == NEVER &&
           promise.known[process].step == promise.step && !proxies_is_frozen(process);
}

static const struct key *key_locked_by(const char *lock)
{
    uint64_t hash = strtoull(lock + strlen(LOCK_PREFIX), NULL, 16);
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++)
        if (XXH3_64bits(key->name, strlen(key->name)) == hash)
            return key;
    return NULL;
}

void promise_note_lost(const char *item)
{
    const struct key *key =
        strncmp(item, LOCK_PREFIX, strlen(LOCK_PREFIX)) == 0 ? key_locked_by(item) : NULL;
    if (key && !promise.lock_lost_at[key - history.keys])
        promise.lock_lost_at[key - history.keys] = now();
}

static bool has_flush_since(uint64_t instant)
{
    for (size_t i = 0; i < history.operation_count; i++) {
        const struct operation *flush = history.operations[i];
        if (flush->action == ACTION_FLUSH && !is_delayed_flush(flush) &&
            (flush->result == RESULT_UNKNOWN || flush->answered > instant))
            return true;
    }
    return false;
}

static uint64_t flush_pause(void)
{
    for (size_t i = 0; i < POOL_COUNT; i++)
        if (setup.placement.pools[i].replicas > 1)
            return setup.lease / 4;
    return MAX(setup.lease / 4, MIN(setup.lease, setup.deadline / 4));
}

static void note_copy(const struct key *key, unsigned thread, uint64_t sent)
{
    uint64_t lost_at = promise.lock_lost_at[key - history.keys];
    if (lost_at || (now() - sent > flush_pause() && has_flush_since(sent)))
        promise.late_copies[key - history.keys] =
            (struct late_copy){thread, lost_at ? lost_at : sent, now(), NEVER};
}

static void note_release(const struct key *key, unsigned thread)
{
    struct late_copy *copy = &promise.late_copies[key - history.keys];
    promise.lock_lost_at[key - history.keys] = 0;
    if (copy->thread == thread)
        copy->released = MIN(copy->released, now());
}

void promise_note_command(const struct moment *command, uint64_t held_from)
{
    const char *line = command->input;
    if (strncmp(line, "md " LOCK_PREFIX, strlen("md " LOCK_PREFIX)) == 0 && key_locked_by(line + 3))
        note_release(key_locked_by(line + 3), command->thread);
    if (!memmem(line, command->length, " c M", strlen(" c M")))
        return;
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++)
        if (memmem(line, command->length, key->name, strlen(key->name)))
            note_copy(key, command->thread, held_from);
}

bool promise_excuses(const struct operation *write, const struct operation *witness)
{
    const struct late_copy *copy = &promise.late_copies[witness->key - history.keys];
    return write->answered > copy->sent && write->sent < copy->landed &&
           witness->answered >= copy->landed && witness->sent <= copy->released;
}

void promise_review(void)
{
    if (!needs_shared_server() || history.promise_ends != NEVER || promise.id_count == 0)
        return;
    for (unsigned i = 0; i < setup.proxy_count; i++)
        if (runs_with_newest_map(i))
            return;
    unsigned well = shared_and_well();
    for (unsigned left = well ? well : promise.shared; left; left &= left - 1)
        if (has_newest_map((unsigned)__builtin_ctz(left)))
            return;
    trace_event("the promise ends: the map is lost, and no proxy runs that has it");
    history.promise_ends = now();
}
