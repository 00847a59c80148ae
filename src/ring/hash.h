/* From a key to its 32-bit position. Results are a stored format: they never change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { HASH_SECRET_SIZE = 16 };

/* One of the named key hashes. */
struct hash_function;

struct key_hasher {
    const struct hash_function *function;
    uint8_t secret[HASH_SECRET_SIZE]; /* for siphash */
    char tag[2];                      /* zeroes when there is no hash tag */
    char *skip_prefix;                /* or NULL */
};

/* Ignores case. NULL for an unknown name. */
const struct hash_function *hash_function_find(const char *name);

/* Lists the functions: NULL past the last. */
const struct hash_function *hash_function_at(size_t index);

const char *hash_function_name(const struct hash_function *function);

uint32_t key_position(const struct key_hasher *hasher, const char *key, size_t length);
