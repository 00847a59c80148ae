#include "plan/moves.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

enum { TABLE_FIRST_BITS = 6, MODULA_PERIOD_MAX = 1 << 22 };

/* Stands for a random letter in the shape of a sampled key. No key or setting holds it. */
#define WILDCARD "\n"
#define WILDCARDS WILDCARD WILDCARD WILDCARD WILDCARD WILDCARD WILDCARD WILDCARD WILDCARD

/* Shares by pair of servers, with open addressing. A share of 0 marks a free slot. */
struct pair_table {
    struct move *slots;
    unsigned bits;
    size_t used;
};

static size_t table_size(const struct pair_table *table)
{
    return (size_t)1 << table->bits;
}

static struct move *table_slot(const struct pair_table *table, uint32_t from, uint32_t to)
{
    size_t at = ((uint64_t)from << 32 | to) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - table->bits);
    while (table->slots[at].share > 0 &&
           (table->slots[at].from != from || table->slots[at].to != to))
        at = (at + 1) & (table_size(table) - 1);
    return &table->slots[at];
}

static void table_grow(struct pair_table *table)
{
    struct pair_table old = *table;
    table->bits++;
    table->slots = xcalloc(table_size(table), sizeof *table->slots);
    for (size_t i = 0; i < table_size(&old); i++)
        if (old.slots[i].share > 0)
            *table_slot(table, old.slots[i].from, old.slots[i].to) = old.slots[i];
    free(old.slots);
}

static void table_add(struct pair_table *table, size_t from, size_t to, double amount)
{
    struct move *slot = table_slot(table, (uint32_t)from, (uint32_t)to);
    table->used += slot->share <= 0;
    *slot = (struct move){(uint32_t)from, (uint32_t)to, slot->share + amount};
    if (table->used * 2 > table_size(table))
        table_grow(table);
}

/* Consumes the table. */
static struct moves table_to_moves(struct pair_table *table, double total)
{
    struct moves moves = {.list = table->slots};
    for (size_t i = 0; i < table_size(table); i++) {
        struct move move = table->slots[i];
        if (move.share > 0)
            moves.list[moves.count++] = (struct move){move.from, move.to, move.share / total};
    }
    return moves;
}

static size_t arc_owner(const struct ring *ring, size_t arc)
{
    return ring_owner(ring, arc < ring_point_count(ring) ? arc : 0);
}

/* Walks both rings together, from each point of either to the next. */
static void add_arcs(struct pair_table *table, const struct ring *before, const struct ring *after)
{
    size_t from = 0;
    size_t to = 0;
    for (uint64_t start = 0; start < before->range;) {
        uint64_t from_end = ring_arc_end(before, from);
        uint64_t to_end = ring_arc_end(after, to);
        uint64_t end = from_end < to_end ? from_end : to_end;
        if (end > start)
            table_add(table, arc_owner(before, from), arc_owner(after, to), (double)(end - start));
        from += from_end == end;
        to += to_end == end;
        start = end;
    }
}

/* After how many positions two modular rings repeat together: their least common multiple. */
static uint64_t modula_period(const struct ring *before, const struct ring *after)
{
    uint64_t divisor = ring_point_count(before);
    for (uint64_t rest = ring_point_count(after); rest > 0;) {
        uint64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    uint64_t period = ring_point_count(before) / divisor * ring_point_count(after);
    return period < before->range ? period : before->range;
}

static void add_slots(struct pair_table *table, const struct ring *before, const struct ring *after)
{
    uint64_t period = modula_period(before, after);
    for (uint32_t position = 0; position < period; position++) {
        uint64_t repeats = (before->range - position + period - 1) / period;
        table_add(table, ring_owner(before, ring_find(before, position)),
                  ring_owner(after, ring_find(after, position)), (double)repeats);
    }
}

/* The prefix that the hasher skips, if that begins with `start`; otherwise `start`. */
static const char *with_skipped(const char *start, const struct key_hasher *hasher)
{
    const char *skipped = hasher->skip_prefix;
    return skipped && strncmp(skipped, start, strlen(start)) == 0 ? skipped : start;
}

/*
 * The pattern of the keys to sample. It has the pools' skipped prefix and hash tag, since a change
 * to those moves only such keys.
 */
static char *sample_shape(const struct key_hasher *before, const struct key_hasher *after,
                          const char *prefix)
{
    const char *start = with_skipped(with_skipped(prefix, after), before);
    const struct key_hasher *tagged = after->tag[0] ? after : before;
    if (!tagged->tag[0])
        return xasprintf("%s" WILDCARDS, start);
    return xasprintf("%s" WILDCARDS "%c" WILDCARDS "%c", start, tagged->tag[0], tagged->tag[1]);
}

static size_t owner_index(const struct pool *pool, const char *key, size_t length)
{
    return (size_t)(pool_owner(pool, pool_position(pool, key, length)) - pool->nodes);
}

/* Returns the pattern of the sampled keys, with ? for each random letter. */
static char *add_samples(struct pair_table *table, const struct pool *before,
                         const struct pool *after, const char *prefix)
{
    char *shape =
        sample_shape(&before->config->placement.hasher, &after->config->placement.hasher, prefix);
    char *key = xstrdup(shape);
    size_t length = strlen(key);
    for (uint64_t sample = 0; sample < MOVES_SAMPLE_SIZE; sample++) {
        for (size_t i = 0; i < length; i++)
            if (shape[i] == WILDCARD[0])
                key[i] = (char)('a' + XXH3_64bits_withSeed(&sample, sizeof sample, i) % 26);
        table_add(table, owner_index(before, key, length), owner_index(after, key, length), 1);
    }
    free(key);
    for (char *blank = shape; (blank = strchr(blank, WILDCARD[0]));)
        *blank = '?';
    return shape;
}

struct moves moves_between(const struct pool *before, const struct pool *after, const char *prefix)
{
    struct pair_table table = {.bits = TABLE_FIRST_BITS};
    table.slots = xcalloc(table_size(&table), sizeof *table.slots);

    const struct ring *from = before->ring;
    const struct ring *to = after->ring;
    bool alike = ring_is_modular(from) == ring_is_modular(to) &&
                 !hash_function_chooses(before->hasher.function) &&
                 key_hasher_fingerprint(&before->config->placement.hasher) ==
                     key_hasher_fingerprint(&after->config->placement.hasher);
    char *sampled = NULL;
    if (alike && !ring_is_modular(from))
        add_arcs(&table, from, to);
    else if (alike && modula_period(from, to) <= MODULA_PERIOD_MAX)
        add_slots(&table, from, to);
    else
        sampled = add_samples(&table, before, after, prefix);

    struct moves moves = table_to_moves(&table, sampled ? MOVES_SAMPLE_SIZE : (double)from->range);
    moves.sampled = sampled;
    return moves;
}
