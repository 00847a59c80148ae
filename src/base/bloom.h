/* A Bloom filter for about a thousand keys. It lives in the freelist, and belongs to one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct bloom;

struct bloom *bloom_new(void);

/* Frees `*bloom` unless it is NULL, and sets it to NULL. */
void bloom_free(struct bloom **bloom);

void bloom_add(struct bloom *bloom, const char *key, size_t length);

/* True for every key that was added, and for a few others. */
bool bloom_may_have(const struct bloom *bloom, const char *key, size_t length);
