#include "ring/mcrouter.h"

#include <endian.h>
#include <stdbool.h>
#include <string.h>
#include <zlib.h>

#include "ring/spooky.h"

enum { LEVELS_MAX = 23, TREE_TRIES = 32, CH3_TRIES = 32 };
#define MURMUR_SEED UINT64_C(4193360111)
#define MURMUR_FACTOR UINT64_C(0xc6a4a7935bd1e995)
#define DRAW_SEED 0xface2014

/* A key's endless row of bits. Each word is the hash of the one before, and is made on demand. */
struct bits {
    size_t count;
    uint64_t words[(TREE_TRIES * LEVELS_MAX + 1) * LEVELS_MAX / 64 + 1];
};

static size_t length_before_stop(const char *key, size_t length)
{
    const char *stop = memmem(key, length, "|#|", 3);
    return stop ? (size_t)(stop - key) : length;
}

static uint64_t folded(uint64_t word)
{
    return word ^ word >> 47;
}

/* MurmurHash64A, which neither libhashkit nor libmurmurhash has. */
static uint64_t murmur64(const char *bytes, size_t length)
{
    uint64_t hash = MURMUR_SEED ^ length * MURMUR_FACTOR;
    uint64_t word;
    for (; length >= sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = (hash ^ folded(le64toh(word) * MURMUR_FACTOR) * MURMUR_FACTOR) * MURMUR_FACTOR;
    }
    if (length > 0) {
        word = 0;
        memcpy(&word, bytes, length);
        hash = (hash ^ le64toh(word)) * MURMUR_FACTOR;
    }
    return folded(folded(hash) * MURMUR_FACTOR);
}

static uint32_t bit_at(struct bits *bits, size_t index)
{
    for (; bits->count <= index / 64; bits->count++) {
        uint64_t last = htole64(bits->words[bits->count - 1]);
        bits->words[bits->count] = murmur64((const char *)&last, sizeof last);
    }
    return bits->words[index / 64] >> index % 64 & 1;
}

/*
 * Level L holds the indexes that have L binary digits. From the top, one bit says whether the key
 * is in a level, and the next ones give its other digits. An index past the end costs a new try.
 */
static uint32_t unweighted_index(const char *key, size_t length, size_t count)
{
    if (count < 2)
        return 0;
    struct bits bits;
    bits.count = 1;
    bits.words[0] = murmur64(key, length);
    unsigned level = 32 - (unsigned)__builtin_clz((unsigned)count - 1);
    size_t at = level;
    for (unsigned tries = 0; level > 0 && tries < TREE_TRIES;) {
        if (!bit_at(&bits, at)) {
            at = --level;
            continue;
        }
        uint32_t index = 0;
        for (unsigned digit = 0; digit < level; digit++, at += LEVELS_MAX)
            index = 2 * index + bit_at(&bits, at);
        if (index < count)
            return index;
        tries++;
    }
    return 0;
}

static bool node_takes(const struct ring_node *node, const char *key, size_t length)
{
    return node->weight >= WEIGHT_UNIT ||
           spooky_hash32(key, length, DRAW_SEED) <
               (uint32_t)((double)node->weight / WEIGHT_UNIT * UINT32_MAX);
}

uint32_t mcrouter_ch3(const struct ring_node *nodes, size_t count, const char *key, size_t length)
{
    length = length_before_stop(key, length);
    uint32_t index = unweighted_index(key, length, count);
    if (count == 0 || node_takes(&nodes[index], key, length))
        return index;

    /* Each further try adds a number to the key, with its last digit first. */
    char salted[HASHED_KEY_MAX + 2];
    length = length < HASHED_KEY_MAX ? length : HASHED_KEY_MAX;
    memcpy(salted, key, length);
    for (unsigned salt = 0; salt < CH3_TRIES - 1; salt++) {
        salted[length] = (char)('0' + salt % 10);
        salted[length + 1] = (char)('0' + salt / 10);
        size_t salted_length = length + (salt < 10 ? 1 : 2);
        index = unweighted_index(salted, salted_length, count);
        if (node_takes(&nodes[index], salted, salted_length))
            break;
    }
    return index;
}

double mcrouter_ch3_share_unplaced(double mean_weight)
{
    double share = 1;
    for (unsigned i = 1; i < CH3_TRIES; i++)
        share *= 1 - mean_weight;
    return share;
}

uint32_t mcrouter_crc32(const char *key, size_t length)
{
    return (uint32_t)crc32_z(0, (const Bytef *)key, length_before_stop(key, length)) & INT32_MAX;
}
