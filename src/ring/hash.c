#include "ring/hash.h"

#include <endian.h>
#include <libhashkit-1.0/hashkit.h>
#include <md5.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>
#define XXH_INLINE_ALL /* every request hashes its key */
#include <xxhash.h>

#include "base/alloc.h"
#include "ring/legacy.h"

struct hash_function {
    const char *name;
    uint32_t (*hash)(const char *bytes, size_t length); /* NULL for siphash, which is keyed */
    unsigned bits;
};

static uint32_t hash_xxh3(const char *bytes, size_t length)
{
    return (uint32_t)(XXH3_64bits(bytes, length) >> 32);
}

static uint32_t hash_siphash(const uint8_t *secret, const char *bytes, size_t length)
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

static const struct hash_function functions[] = {
    {"xxh3", hash_xxh3, 32},
    {"siphash", NULL, 32},
    {"md5", hash_md5, 32},
    {"one_at_a_time", legacy_one_at_a_time, 32},
    {"crc16", legacy_crc16, 32},
    {"crc32", hash_crc32, 15},
    {"crc32a", hash_crc32a, 32},
    {"fnv1_32", legacy_fnv1_32, 32},
    {"fnv1a_32", legacy_fnv1a_32, 32},
    {"fnv1_64", legacy_fnv1_64, 32},
    {"fnv1a_64", legacy_fnv1a_64, 32},
    {"hsieh", legacy_hsieh, 32},
    {"jenkins", libhashkit_jenkins, 32},
    {"murmur", libhashkit_murmur, 32},
    {"murmur3", libhashkit_murmur3, 32},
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

uint64_t hash_function_range(const struct hash_function *function)
{
    return UINT64_C(1) << function->bits;
}

uint32_t hash_bytes(const struct key_hasher *hasher, const char *bytes, size_t length)
{
    if (hasher->function->hash)
        return hasher->function->hash(bytes, length);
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

uint32_t key_position(const struct key_hasher *hasher, const char *key, size_t length)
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
