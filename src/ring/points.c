#include "ring/points.h"

#include <endian.h>
#include <sha1.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

enum { KETAMA_POINTS = 160, POINTS_PER_DIGEST = 4, KETAMA_UNWEIGHTED_POINTS = 100 };

const char *const distribution_names[] = {
    [DISTRIBUTION_RING] = "ring",
    [DISTRIBUTION_KETAMA] = "ketama",
    [DISTRIBUTION_KETAMA_UNWEIGHTED] = "ketama_unweighted",
    [DISTRIBUTION_MODULA] = "modula",
    [DISTRIBUTION_CH3] = "ch3",
    [DISTRIBUTION_CH3_REPLICATED] = "ch3_replicated",
    [DISTRIBUTION_MCROUTER_CRC32] = "mcrouter_crc32",
    [DISTRIBUTION_PHP_CONSISTENT] = "php_consistent",
    [DISTRIBUTION_DALLI] = "dalli",
    [DISTRIBUTION_PYMEMCACHE] = "pymemcache",
    [DISTRIBUTION_COUNT] = NULL,
};

static const struct {
    char separator; /* in a point's label; 0 for slots, which have none */
    const struct hash_function *hash;
} traits[DISTRIBUTION_COUNT] = {
    [DISTRIBUTION_RING] = {'#', NULL},
    [DISTRIBUTION_KETAMA] = {'-', NULL},
    [DISTRIBUTION_KETAMA_UNWEIGHTED] = {'-', NULL},
    [DISTRIBUTION_MODULA] = {0, NULL},
    [DISTRIBUTION_CH3] = {0, &hash_for_ch3},
    [DISTRIBUTION_CH3_REPLICATED] = {0, &hash_for_ch3_replicated},
    [DISTRIBUTION_MCROUTER_CRC32] = {0, &hash_for_mcrouter_crc32},
    [DISTRIBUTION_PHP_CONSISTENT] = {'-', &hash_for_php},
    [DISTRIBUTION_DALLI] = {':', &hash_for_dalli},
    [DISTRIBUTION_PYMEMCACHE] = {0, &hash_for_pymemcache},
};

const struct hash_function *distribution_hash(enum distribution distribution)
{
    return traits[distribution].hash;
}

bool distribution_has_slots(enum distribution distribution)
{
    return !traits[distribution].separator;
}

/* What the number of a node's points may depend on, beside its own weight. */
struct fleet {
    const struct placement_rules *rules;
    uint64_t total_weight;
    size_t weighted_count;
};

/* A node's name, a separator and a decimal number. Counting in place beats printing each one. */
struct label {
    char *text;
    size_t digits_at;
    size_t length;
};

static struct label label_first(const char *name, char separator)
{
    size_t digits_at = strlen(name) + 1;
    return (struct label){xasprintf("%s%c%020d", name, separator, 0), digits_at, digits_at + 1};
}

static void label_next(struct label *label)
{
    for (size_t at = label->length; at-- > label->digits_at;) {
        if (label->text[at] != '9') {
            label->text[at]++;
            return;
        }
        label->text[at] = '0';
    }
    label->text[label->digits_at] = '1';
    label->length++; /* onto one of the spare zeroes */
}

uint64_t ring_points_for(uint64_t weight, uint32_t vnodes)
{
    uint64_t fraction = (weight % WEIGHT_UNIT * vnodes + WEIGHT_UNIT / 2) / WEIGHT_UNIT;
    return weight / WEIGHT_UNIT * vnodes + fraction;
}

static float whole_units(uint64_t weight)
{
    return (float)((double)weight / WEIGHT_UNIT);
}

/* Every step rounds to a float, as in the original: 25 equal servers get 39 digests, not 40. */
static uint64_t ketama_points(const struct fleet *fleet, uint64_t weight)
{
    float share = whole_units(weight) / whole_units(fleet->total_weight);
    float digests = share * KETAMA_POINTS;
    digests /= POINTS_PER_DIGEST;
    digests *= (float)fleet->weighted_count;
    return (uint64_t)digests * POINTS_PER_DIGEST;
}

static uint64_t node_point_count(const struct fleet *fleet, uint64_t weight)
{
    const struct hash_function *hash = distribution_hash(fleet->rules->distribution);
    if (hash && hash_function_chooses(hash))
        return fleet->total_weight > 0; /* a slot for each index that the hash can give */
    if (weight == 0)
        return 0;
    switch (fleet->rules->distribution) {
    case DISTRIBUTION_KETAMA:
        return ketama_points(fleet, weight);
    case DISTRIBUTION_KETAMA_UNWEIGHTED:
        return KETAMA_UNWEIGHTED_POINTS;
    case DISTRIBUTION_PHP_CONSISTENT:
        return ring_points_for(weight, KETAMA_POINTS);
    case DISTRIBUTION_DALLI:
        return fleet->weighted_count * KETAMA_POINTS * weight / fleet->total_weight;
    case DISTRIBUTION_RING:
        return ring_points_for(weight, fleet->rules->vnodes);
    default:
        return (weight + WEIGHT_UNIT - 1) / WEIGHT_UNIT;
    }
}

uint64_t ring_estimate_points(const struct placement_rules *rules, uint64_t weight)
{
    struct fleet alone = {.rules = rules, .total_weight = weight, .weighted_count = 1};
    return node_point_count(&alone, weight);
}

/* The first four bytes, big-endian. */
static uint32_t sha1_word(const struct label *label)
{
    SHA1_CTX context;
    uint8_t digest[SHA1_DIGEST_LENGTH];
    SHA1Init(&context);
    SHA1Update(&context, (const uint8_t *)label->text, label->length);
    SHA1Final(digest, &context);
    uint32_t word;
    memcpy(&word, digest, sizeof word);
    return be32toh(word);
}

/* The positions that one label gives. Returns how many there are. */
static size_t label_positions(const struct placement_rules *rules, const struct label *label,
                              uint32_t positions[POINTS_PER_DIGEST])
{
    switch (rules->distribution) {
    case DISTRIBUTION_RING:
        positions[0] = (uint32_t)(XXH3_64bits(label->text, label->length) >> 32);
        break;
    case DISTRIBUTION_KETAMA:
        hash_md5_words(label->text, label->length, positions);
        return POINTS_PER_DIGEST;
    case DISTRIBUTION_KETAMA_UNWEIGHTED:
    case DISTRIBUTION_PHP_CONSISTENT:
        positions[0] = hash_bytes(&rules->hasher, label->text, label->length);
        break;
    case DISTRIBUTION_DALLI:
        positions[0] = ~sha1_word(label); /* mirrored, as its key hash is */
        break;
    default:
        break;
    }
    return 1;
}

/* Returns the end of what it wrote. */
static struct ring_point *node_place(const struct fleet *fleet, const struct ring_node *node,
                                     uint32_t owner, struct ring_point *points)
{
    const struct placement_rules *rules = fleet->rules;
    struct label label = label_first(node->name, traits[rules->distribution].separator);
    struct ring_point *end = points + node_point_count(fleet, node->weight);
    for (; points < end; label_next(&label)) {
        uint32_t positions[POINTS_PER_DIGEST] = {0};
        size_t count = label_positions(rules, &label, positions);
        for (size_t i = 0; i < count; i++)
            *points++ = (struct ring_point){positions[i], owner};
    }
    free(label.text);
    return end;
}

static int compare_names(const void *left, const void *right, void *context)
{
    const struct ring_node *nodes = context;
    return strcmp(nodes[*(const uint32_t *)left].name, nodes[*(const uint32_t *)right].name);
}

/* A node of weight 0 keeps its place in the row, but the next one with a weight owns its slot. */
static void give_away_weightless(struct ring_point *points, size_t count,
                                 const struct ring_node *nodes)
{
    for (size_t i = 2 * count; i-- > 0;)
        if (nodes[points[i % count].owner].weight == 0)
            points[i % count].owner = points[(i + 1) % count].owner;
}

struct ring_point *points_generate(const struct placement_rules *rules,
                                   const struct ring_node *nodes, size_t node_count, size_t spare,
                                   size_t *point_count)
{
    struct fleet fleet = {.rules = rules};
    uint32_t *order = xcalloc(node_count, sizeof *order);
    for (size_t i = 0; i < node_count; i++) {
        fleet.total_weight += nodes[i].weight;
        fleet.weighted_count += nodes[i].weight > 0;
        order[i] = (uint32_t)i;
    }
    if (rules->distribution == DISTRIBUTION_RING)
        qsort_r(order, node_count, sizeof *order, compare_names, (void *)nodes);

    *point_count = 0;
    for (size_t i = 0; i < node_count; i++)
        *point_count += node_point_count(&fleet, nodes[i].weight);

    struct ring_point *points = xcalloc(*point_count + spare, sizeof *points);
    struct ring_point *next = points;
    for (size_t i = 0; i < node_count; i++)
        next = node_place(&fleet, &nodes[order[i]], order[i], next);
    free(order);
    if (distribution_has_slots(rules->distribution))
        give_away_weightless(points, *point_count, nodes);
    return points;
}
