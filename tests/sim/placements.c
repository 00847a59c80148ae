#include "placements.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "actors.h"
#include "globals.h"
#include "history.h"
#include "promise.h"
#include "random.h"
#include "setup.h"
#include "trace.h"

#define FOR_EACH_KEY() \
    for (struct key *key = history.keys; key < history.keys + setup.key_count; key++)

#define FOR_EACH_CHANGE()                                                                          \
    for (struct change *change = history.changes; change < history.changes + history.change_count; \
         change++)

static unsigned bit_of(const struct node *node)
{
    return 1U << (node->name[1] - '0');
}

static const struct pool *pool_of(const struct layout *layout, const struct key *key)
{
    return layout_pool_for_key(layout, key->name, strlen(key->name));
}

static unsigned homes_of(const struct layout *layout, const struct key *key)
{
    const struct pool *pool = pool_of(layout, key);
    const struct node *replicas[REPLICAS_MAX];
    uint32_t position = pool_position(pool, key->name, strlen(key->name));
    unsigned homes = 0;
    for (size_t i = pool_replicas(pool, position, replicas); i-- > 0;)
        homes |= bit_of(replicas[i]);
    return homes;
}

static void trace_map(const struct map *map)
{
    struct bytes text = {0};
    bytes_print(&text, "p%u has map %" PRIu32 ", epoch %" PRIu64 ": %s, flush %" PRIu32,
                process_current(), map->id, map->epoch, map_stage_names[map->stage],
                map->flush_count ? map->flushes[0].id : 0);
    for (size_t i = 0; i < map->outage_count; i++) {
        const struct outage *outage = &map->outages[i];
        bytes_print(&text, "; %s is %s, with %zu of %zu debtors confirmed%s", outage->server.text,
                    outage->is_joining ? "joining" : "out", outage->confirmed, outage->debtor_count,
                    outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count) ? ", and *" : "");
    }
    trace_event("%s", text.start);
}

static void add_change(const struct map *map, const struct snapshot *snapshot)
{
    FOR_EACH_CHANGE ()
        if (change->id == map->change)
            return;
    assert(history.change_count < UPHEAVALS_MAX);
    struct change *change = &history.changes[history.change_count++];
    *change = (struct change){
        .id = map->change, .epoch = map->epoch, .at = now(), .until = NEVER, .over = NEVER};
    FOR_EACH_KEY () {
        unsigned others = homes_of(snapshot->parts[0].history.others[0], key);
        key->holders |= others;
        change->moved |= others != homes_of(snapshot->layout, key) ? key->bit : 0;
        change->handover[key - history.keys] = NEVER;
        change->sweep[key - history.keys] = true;
    }
    actors_favour(change->moved);
}

/* Any proxy may be the one whose settings end the hand-over. */
static void follow_change(struct change *change, const struct map *map, const struct layout *layout)
{
    if (map->epoch >= change->epoch && (map->stage >= MAP_MOVING || map->stage == MAP_STABLE))
        change->until = MIN(change->until, now());
    if (map->epoch >= change->epoch && (map->stage == MAP_DELETING || map->stage == MAP_STABLE))
        change->over = MIN(change->over, now());
    for (size_t i = 0; change->over == NEVER && i < setup.key_count; i++) {
        const struct pool_config *pool = pool_of(layout, &history.keys[i])->config;
        change->handover[i] = MIN(change->handover[i], pool->handover);
        change->sweep[i] &= pool->sweep;
    }
}

static void note_cleanings(const struct map *map)
{
    for (const struct outage *outage = map->outages; outage != map->outages + map->outage_count;
         outage++)
        if (outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count))
            history.last_cleaning = now();
}

static void note_holders(struct key *key, const struct snapshot *snapshot)
{
    const struct history *others = &snapshot->parts[0].history;
    unsigned holders = homes_of(snapshot->layout, key);
    for (size_t i = 0; i < others->other_count; i++)
        holders |= homes_of(others->others[i], key);
    for (unsigned i = 0; i < SERVER_COUNT; i++)
        key->held_until[i] = holders >> i & 1 ? NEVER : MIN(key->held_until[i], now());
}

void placements_note(const struct map *map, const struct snapshot *snapshot)
{
    const struct layout *layout = snapshot->layout;
    if (trace_is_on())
        trace_map(map);
    promise_note_map(map);
    note_cleanings(map);
    history.map_is_written |= map->is_written;
    if (map->stage != MAP_STABLE)
        add_change(map, snapshot);
    FOR_EACH_CHANGE ()
        follow_change(change, map, layout);
    FOR_EACH_KEY ()
        key->holders |= homes_of(layout, key);
    if (map->epoch <= history.epoch)
        return;
    history.epoch = map->epoch;
    history.first_proxy = process_current();
    history.outage_count = map->outage_count;
    history.stage = map->stage;
    history.servers = 0;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->node_count; i++)
            history.servers |= bit_of(&pool->nodes[i]);
    FOR_EACH_KEY () {
        if (key->homes != homes_of(layout, key))
            trace_traffic("%s belongs on the servers %#x", key->name, homes_of(layout, key));
        key->homes = homes_of(layout, key);
        note_holders(key, snapshot);
    }
    if (setup.script)
        return;
    /* Races need requests in flight while proxies are a step apart. */
    if (setup_has(HAZARD_RACES) && one_in(2))
        actors_write_then_read(1U << process_current());
    else if (!setup_has(HAZARD_RACES) && one_in(2))
        actors_keep_busy(random_scale(MILLISECOND, setup.lease / 2));
}
