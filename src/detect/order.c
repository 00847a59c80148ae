#include "detect/order.h"

#include <stdlib.h>

#include "base/alloc.h"

#define NOBODY SIZE_MAX

/* Gives the server the first free node from `first` up to `end`, unless it has one. */
static void seat(struct guess *guess, bool *is_taken, size_t server, size_t first, size_t end)
{
    for (size_t node = first; node < end && guess->node_of[server] == NOBODY; node++) {
        if (!is_taken[node])
            guess->node_of[server] = node;
        is_taken[node] = true;
    }
}

void order_match_nodes(struct guess *guess, const struct sample *sample, const struct ring *ring,
                       const uint32_t *positions)
{
    size_t count = guess->count;
    uint16_t *votes = xcalloc(count * count, sizeof *votes); /* a row for each server */
    size_t *favourites = xcalloc(count, sizeof *favourites);
    for (size_t i = 0; i < sample->count; i++) {
        size_t server = sample->keys[i].server;
        size_t owner = ring_owner(ring, ring_find(ring, positions[i]));
        uint16_t *row = &votes[server * count];
        if (++row[owner] > row[favourites[server]])
            favourites[server] = owner;
    }
    bool *is_taken = xcalloc(count, sizeof *is_taken);
    for (size_t i = 0; i < count; i++) {
        guess->node_of[i] = NOBODY;
        if (sample->servers[i].key_count > 0)
            seat(guess, is_taken, i, favourites[i], favourites[i] + guess->rules.hasher.replicas);
    }
    for (size_t i = 0; i < count; i++)
        seat(guess, is_taken, i, 0, count);
    free(is_taken);
    free(favourites);
    free(votes);
}

struct slot {
    size_t server;
    size_t lead; /* in Boyer and Moore's majority vote */
};

/* A slot without keys goes to an empty server, or else to the server before it. */
static void elect_holders(struct slot *slots, uint32_t slot_count, const struct sample *sample,
                          const uint32_t *positions)
{
    for (size_t i = 0; i < sample->count; i++) {
        struct slot *slot = &slots[positions[i] % slot_count];
        size_t server = sample->keys[i].server;
        slot->server = slot->lead ? slot->server : server;
        slot->lead = slot->server == server ? slot->lead + 1 : slot->lead - 1;
    }
    size_t first = 0, empty = 0, server_count = sample->pool->server_count;
    while (first + 1 < slot_count && !slots[first].lead)
        first++;
    for (size_t i = 0; i < slot_count; i++) {
        while (empty < server_count && sample->servers[empty].key_count > 0)
            empty++;
        if (!slots[i].lead)
            slots[i].server = empty < server_count ? empty++ : slots[i ? i - 1 : first].server;
    }
}

/* The slots that one server holds. A misplaced key may win one, so its longest run places it. */
struct holding {
    size_t total;
    size_t longest_run;
    size_t run_end;
};

static void line_up(struct guess *guess, const struct slot *slots, uint32_t slot_count)
{
    struct holding *holdings = xcalloc(guess->count, sizeof *holdings);
    for (size_t i = 0, run = 0; i < slot_count; i++) {
        struct holding *holding = &holdings[slots[i].server];
        run = i > 0 && slots[i - 1].server == slots[i].server ? run + 1 : 1;
        holding->total++;
        if (run > holding->longest_run)
            *holding = (struct holding){holding->total, run, i};
    }
    size_t next = 0;
    for (size_t i = 0; i < slot_count; i++)
        if (holdings[slots[i].server].run_end == i)
            guess->node_of[slots[i].server] = next++;
    for (size_t i = 0; i < guess->count; i++) {
        if (holdings[i].total == 0)
            guess->node_of[i] = next++;
        guess->nodes[guess->node_of[i]].weight = holdings[i].total * WEIGHT_UNIT;
    }
    free(holdings);
}

void order_fit_row(struct guess *guess, const struct sample *sample, const uint32_t *positions,
                   uint32_t slot_count)
{
    struct slot *slots = xcalloc(slot_count, sizeof *slots);
    elect_holders(slots, slot_count, sample, positions);
    line_up(guess, slots, slot_count);
    free(slots);

    /* Building a ring for each length would take several times as long. */
    size_t *owners = xcalloc(slot_count, sizeof *owners);
    for (size_t node = 0, slot = 0; node < guess->count; node++)
        for (uint64_t i = 0; i < guess->nodes[node].weight / WEIGHT_UNIT; i++)
            owners[slot++] = node;
    guess->hits = 0;
    for (size_t i = 0; i < sample->count; i++)
        guess->hits +=
            guess_is_hit(guess, sample->keys[i].server, owners[positions[i] % slot_count]);
    free(owners);
}
