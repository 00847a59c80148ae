/* Bob Jenkins's SpookyHash V2, for which Debian has no library. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t spooky_hash32(const char *bytes, size_t length, uint32_t seed);
