/*
 * Key hashes as twemproxy and libmemcached compute them on x86, quirks included. No library has
 * them: libhashkit lacks crc16 and hsieh, and its others follow the signedness of the host's char.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t legacy_one_at_a_time(const char *bytes, size_t length);
uint32_t legacy_crc16(const char *bytes, size_t length);
uint32_t legacy_fnv1_32(const char *bytes, size_t length);
uint32_t legacy_fnv1a_32(const char *bytes, size_t length);
uint32_t legacy_fnv1_64(const char *bytes, size_t length);
uint32_t legacy_fnv1a_64(const char *bytes, size_t length);
uint32_t legacy_hsieh(const char *bytes, size_t length);
