/* From a key to its 32-bit position. Results are a stored format: they never change. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ring/node.h"

enum { HASH_SECRET_SIZE = 16 };

/* One of the named key hashes. */
struct hash_function;

struct key_hasher {
    const struct hash_function *function;
    uint8_t secret[HASH_SECRET_SIZE]; /* for siphash */
    char tag[2];                      /* zeroes when there is no hash tag */
    char *skip_prefix;                /* or NULL */
    const struct ring_node *nodes;    /* for a function that chooses among them */
    size_t node_count;
    unsigned replicas; /* for ch3_replicated, which takes that many nodes at a time */
};

/* These each belong to a distribution, and the `hash` setting cannot name them. */
extern const struct hash_function hash_for_ch3, hash_for_ch3_replicated, hash_for_mcrouter_crc32,
    hash_for_php, hash_for_dalli, hash_for_pymemcache;

/* Ignores case. NULL for an unknown name. */
const struct hash_function *hash_function_find(const char *name);

/* Lists the functions: NULL past the last. */
const struct hash_function *hash_function_at(size_t index);

const char *hash_function_name(const struct hash_function *function);

/* Whether it chooses among the hasher's nodes: a position modulo their count is the index. */
bool hash_function_chooses(const struct hash_function *function);

/* Positions run from 0 to one below this: 2^32, but for a narrow hash. */
uint64_t hash_function_range(const struct hash_function *function);

/* Hashes all of `bytes`, whatever the hasher's tag and prefix. */
uint32_t hash_bytes(const struct key_hasher *hasher, const char *bytes, size_t length);

/* The four little-endian words of an MD5 digest. */
void hash_md5_words(const char *bytes, size_t length, uint32_t words[4]);

/* Equal when two hashers give every key the same position. */
uint64_t key_hasher_fingerprint(const struct key_hasher *hasher);

/* Leaves out the prefix to skip, then hashes the tag of what remains, or else all of it. */
uint32_t key_position(const struct key_hasher *hasher, const char *key, size_t length);
