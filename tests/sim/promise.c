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

/* What has become of a key's copy lock. */
struct lock {
    unsigned holders[MACHINE_COUNT]; /* on each machine: the thread's number plus one, or 0 */
    unsigned loser;                  /* the same, for the thread that has lost it on all */
    uint64_t lost_at;
    /* The last that has landed after that, or after a flush whose pause it has outlasted. */
    struct late_copy {
        unsigned thread;
        uint64_t sent;
        uint64_t landed;
        uint64_t released; /* its lock, or NEVER */
        bool is_result;    /* of a write, which takes a new lock to undo it */
    } copy;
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
    struct lock locks[KEYS_MAX];
} promise;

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
    if (setup_has(HAZARD_NAMES))
        promise.shared &= ~(1U << NAMED_SERVER);
}

/* One that has no map yet would begin one of its own on wholly other servers. */
static bool some_proxy_lacks_map(void)
{
    for (const struct life *life = history.lives; life < history.lives + history.life_count; life++)
        if (life->until == NEVER && life->first_lease == NEVER)
            return true;
    return false;
}

void promise_amend_file(void)
{
    unsigned *nodes = &setup.placement.pools[0].nodes;
    bool may_part =
        some_proxy_lacks_map() || setup_has(HAZARD_STOPS | HAZARD_KILLS | HAZARD_OUTAGES |
                                            HAZARD_PARTITIONS | HAZARD_FREEZES | HAZARD_NAMES);
    if (!setup_needs_shared_server() || !may_part)
        return;
    unsigned well = shared_and_well();
    if (!(*nodes & well))
        *nodes |= 1U << pick_server(well ? well : promise.shared);
    promise.shared &= *nodes;
    promise_review();
}

bool promise_spares(unsigned server)
{
    return !setup_needs_shared_server() || shared_and_well() & ~(1U << server) ||
           (!setup_has(HAZARD_CHANGES | HAZARD_NAMES) && !history_has_fault(~0U, now(), now()));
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

static struct lock *lock_named(const char *name)
{
    if (strncmp(name, LOCK_PREFIX, strlen(LOCK_PREFIX)) != 0)
        return NULL;
    uint64_t hash = strtoull(name + strlen(LOCK_PREFIX), NULL, 16);
    for (size_t i = 0; i < setup.key_count; i++)
        if (XXH3_64bits(history.keys[i].name, strlen(history.keys[i].name)) == hash)
            return &promise.locks[i];
    return NULL;
}

void promise_note_lost(unsigned machine, const char *item)
{
    struct lock *lock = lock_named(item);
    if (!lock)
        return;
    unsigned holder = lock->holders[machine];
    lock->holders[machine] = 0;
    for (unsigned i = 0; i < MACHINE_COUNT; i++)
        if (lock->holders[i] == holder)
            return;
    lock->loser = holder;
    lock->lost_at = now();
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

static void note_copy(struct lock *lock, unsigned thread, uint64_t sent, bool is_result)
{
    if (lock->loser == thread + 1)
        lock->copy = (struct late_copy){thread, lock->lost_at, now(), NEVER, is_result};
    else if (now() - sent > flush_pause() && has_flush_since(sent))
        lock->copy = (struct late_copy){thread, sent, now(), NEVER, false};
}

static void note_lock_command(struct lock *lock, const struct moment *command, bool has_succeeded)
{
    bool takes = strncmp(command->input, "ms ", strlen("ms ")) == 0;
    bool releases = strncmp(command->input, "md ", strlen("md ")) == 0;
    if ((takes || releases) && has_succeeded)
        lock->holders[command->server] = takes ? command->thread + 1 : 0;
    if (releases && lock->loser == command->thread + 1)
        lock->loser = 0;
    if (releases && lock->copy.thread == command->thread &&
        (has_succeeded || !lock->copy.is_result))
        lock->copy.released = MIN(lock->copy.released, now());
}

void promise_note_command(const struct moment *command, bool has_succeeded, uint64_t held_from)
{
    const char *line = command->input;
    struct lock *lock = command->length > strlen("ms " LOCK_PREFIX) ? lock_named(line + 3) : NULL;
    if (lock)
        note_lock_command(lock, command, has_succeeded);
    if (!memmem(line, command->length, " c M", strlen(" c M")))
        return;
    for (size_t i = 0; i < setup.key_count; i++)
        if (memmem(line, command->length, history.keys[i].name, strlen(history.keys[i].name)))
            note_copy(&promise.locks[i], command->thread, held_from,
                      memmem(line, command->length, " c MS", strlen(" c MS")));
}

bool promise_excuses(const struct operation *write, const struct operation *witness)
{
    const struct late_copy *copy = &promise.locks[witness->key - history.keys].copy;
    return write->answered > copy->sent && write->sent < copy->landed &&
           witness->answered >= copy->landed && witness->sent <= copy->released;
}

void promise_review(void)
{
    if (!setup_needs_shared_server() || history.promise_ends != NEVER || promise.id_count == 0)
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
