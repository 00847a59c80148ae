/* A hash for this process's tables. Its seed is random, so no client can aim keys at one bucket. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Equal keys of different spaces get different hashes. */
uint64_t table_hash(const char *key, size_t length, uint32_t space);
