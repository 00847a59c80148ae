#include "ring/hash.h"

#include <endian.h>
#include <libhashkit-1.0/hashkit.h>
#include <md5.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <zlib.h>
#define XXH_INLINE_ALL /* every request hashes its key */
#include <xxhash.h>

#include "base/alloc.h"
#include "ring/legacy.h"
#include "ring/mcrouter.h"
#include "ring/pymemcache.h"

struct hash_function {
    const char *name;
    uint32_t (*hash)(const char *bytes, size_t length); /* NULL for siphash, and with `choose` */
    unsigned bits;
    uint32_t (*choose)(const struct ring_node *nodes, size_t count, const char *key, size_t length);
};

static uint32_t hash_xxh3(const char *bytes, size_t length)
{
    return (uint32_t)(XXH3_64bits(bytes, length) >> 32);
}

__attribute__((noinline)) static uint32_t hash_siphash(const uint8_t *secret, const char *bytes,
                                                       size_t length)
{
    uint64_t digest;
    crypto_shorthash_siphash24((uint8_t *)&digest, (const uint8_t *)bytes, length, secret);
    return (uint32_t)(le64toh(digest) >> 32);
}

void hash_md5_words(const char *bytes, size_t length, uint32_t words[4])
{
    MD5_CTX context;
    MD5Init(&context);
    MD5Update(&context, (const uint8_t *)bytes, length);
    MD5Final((uint8_t *)words, &context);
    for (size_t i = 0; i < 4; i++)
        words[i] = le32toh(words[i]);
}

static uint32_t hash_md5(const char *bytes, size_t length)
{
    uint32_t words[4];
    hash_md5_words(bytes, length, words);
    return words[0];
}

static uint32_t hash_crc32a(const char *bytes, size_t length)
{
    return (uint32_t)crc32_z(0, (const Bytef *)bytes, length);
}

static uint32_t hash_crc32(const char *bytes, size_t length)
{
    return hash_crc32a(bytes, length) >> 16 & 0x7fff;
}

/* Dalli goes anticlockwise from a key, so its circle is mirrored. */
static uint32_t hash_crc32a_mirrored(const char *bytes, size_t length)
{
    return ~hash_crc32a(bytes, length);
}

const struct hash_function hash_for_ch3 = {"ch3", NULL, 32, mcrouter_ch3};
const struct hash_function hash_for_ch3_replicated = {"ch3_replicated", NULL, 32, mcrouter_ch3};
const struct hash_function hash_for_mcrouter_crc32 = {"mcrouter_crc32", mcrouter_crc32, 31, NULL};
const struct hash_function hash_for_php = {"crc32a", hash_crc32a, 32, NULL};
const struct hash_function hash_for_dalli = {"dalli", hash_crc32a_mirrored, 32, NULL};
const struct hash_function hash_for_pymemcache = {"pymemcache", NULL, 32, pymemcache_choose};

static const struct hash_function functions[] = {
    {"xxh3", hash_xxh3, 32, NULL},
    {"siphash", NULL, 32, NULL},
    {"md5", hash_md5, 32, NULL},
    {"one_at_a_time", legacy_one_at_a_time, 32, NULL},
    {"crc16", legacy_crc16, 32, NULL},
    {"crc32", hash_crc32, 15, NULL},
    {"crc32a", hash_crc32a, 32, NULL},
    {"fnv1_32", legacy_fnv1_32, 32, NULL},
    {"fnv1a_32", legacy_fnv1a_32, 32, NULL},
    {"fnv1_64", legacy_fnv1_64, 32, NULL},
    {"fnv1a_64", legacy_fnv1a_64, 32, NULL},
    {"hsieh", legacy_hsieh, 32, NULL},
    {"jenkins", libhashkit_jenkins, 32, NULL},
    {"murmur", libhashkit_murmur, 32, NULL},
    {"murmur3", libhashkit_murmur3, 32, NULL},
};

const struct hash_function *hash_function_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(functions); i++)
        if (strcasecmp(functions[i].name, name) == 0)
            return &functions[i];
    return NULL;
}

const struct hash_function *hash_function_at(size_t index)
{
    return index < ARRAY_LENGTH(functions) ? &functions[index] : NULL;
}

const char *hash_function_name(const struct hash_function *function)
{
    return function->name;
}

bool hash_function_chooses(const struct hash_function *function)
{
    return function->choose;
}

uint64_t hash_function_range(const struct hash_function *function)
{
    return UINT64_C(1) << function->bits;
}

/* A node's keys still get different positions, by which a batch tells them apart. */
__attribute__((noinline)) static uint32_t chosen_position(const struct key_hasher *hasher,
                                                          const char *bytes, size_t length)
{
    uint32_t count = (uint32_t)hasher->node_count;
    if (count == 0)
        return 0;
    uint32_t step = hasher->function == &hash_for_ch3_replicated ? MAX(hasher->replicas, 1) : 1;
    uint32_t index = step * hasher->function->choose(hasher->nodes, count / step, bytes, length);
    return index + count * (hash_xxh3(bytes, length) % (UINT32_MAX / count));
}

uint32_t hash_bytes(const struct key_hasher *hasher, const char *bytes, size_t length)
{
    if (hasher->function->hash)
        return hasher->function->hash(bytes, length);
    if (hasher->function->choose)
        return chosen_position(hasher, bytes, length);
    return hash_siphash(hasher->secret, bytes, length);
}

uint64_t key_hasher_fingerprint(const struct key_hasher *hasher)
{
    const char *name = hasher->function->name;
    uint64_t sum = XXH3_64bits(name, strlen(name));
    sum = XXH3_64bits_withSeed(hasher->tag, sizeof hasher->tag, sum);
    if (!hasher->function->hash)
        sum = XXH3_64bits_withSeed(hasher->secret, sizeof hasher->secret, sum);
    if (hasher->skip_prefix)
        sum = XXH3_64bits_withSeed(hasher->skip_prefix, strlen(hasher->skip_prefix), sum);
    for (size_t i = 0; hasher->function->choose && i < hasher->node_count; i++) {
        const struct ring_node *node = &hasher->nodes[i];
        sum = XXH3_64bits_withSeed(&node->weight, sizeof node->weight, sum);
        if (hasher->function == &hash_for_pymemcache)
            sum = XXH3_64bits_withSeed(node->name, strlen(node->name), sum);
    }
    return sum;
}

static uint32_t tagged_position(const struct key_hasher *hasher, const char *key, size_t length)
{
    const char *open = memchr(key, hasher->tag[0], length);
    if (open) {
        const char *tag = open + 1;
        const char *close = memchr(tag, hasher->tag[1], length - (size_t)(tag - key));
        if (close && close > tag)
            return hash_bytes(hasher, tag, (size_t)(close - tag));
    }
    return hash_bytes(hasher, key, length);
}

__attribute__((noinline)) static uint32_t partial_position(const struct key_hasher *hasher,
                                                           const char *key, size_t length)
{
    if (hasher->skip_prefix) {
        size_t skip = strlen(hasher->skip_prefix);
        if (skip < length && memcmp(key, hasher->skip_prefix, skip) == 0) {
            key += skip;
            length -= skip;
        }
    }
    return hasher->tag[0] ? tagged_position(hasher, key, length) : hash_bytes(hasher, key, length);
}

uint32_t key_position(const struct key_hasher *hasher, const char *key, size_t length)
{
    bool is_whole = !hasher->skip_prefix && !hasher->tag[0];
    return (is_whole ? hash_bytes : partial_position)(hasher, key, length);
}
