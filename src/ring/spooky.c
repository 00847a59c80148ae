#include "ring/spooky.h"

#include <endian.h>
#include <string.h>

enum { WORDS = 12, BLOCK = 8 * WORDS, SHORT_LIMIT = 2 * BLOCK };
#define FILLER UINT64_C(0xdeadbeefdeadbeef)

static uint64_t rotated(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

/* Little-endian, with zeroes past the end. */
static uint64_t word_at(const char *bytes, size_t length, size_t at)
{
    uint64_t word = 0;
    if (at < length)
        memcpy(&word, bytes + at, length - at < 8 ? length - at : 8);
    return le64toh(word);
}

static void short_mix(uint64_t state[4])
{
    static const uint8_t turns[] = {50, 52, 30, 41, 54, 48, 38, 37, 62, 34, 5, 36};
    for (size_t i = 0; i < sizeof turns; i++) {
        uint64_t *word = &state[(i + 2) % 4];
        *word = rotated(*word, turns[i]) + state[(i + 3) % 4];
        state[i % 4] ^= *word;
    }
}

static uint64_t hash_short(const char *bytes, size_t length, uint64_t seed)
{
    uint64_t state[] = {seed, seed, FILLER, FILLER};
    size_t at = 0;
    for (; at + 16 <= length; at += 16) {
        size_t first = at % 32 ? 0 : 2;
        state[first] += word_at(bytes, length, at);
        state[first + 1] += word_at(bytes, length, at + 8);
        if (first)
            short_mix(state);
    }
    state[2] += at == length ? FILLER : word_at(bytes, length, at);
    state[3] += (at == length ? FILLER : word_at(bytes, length, at + 8)) + ((uint64_t)length << 56);

    static const uint8_t turns[] = {15, 52, 26, 51, 28, 9, 47, 54, 32, 25, 63};
    for (size_t i = 0; i < sizeof turns; i++) {
        uint64_t *source = &state[(i + 2) % 4];
        uint64_t mixed = state[(i + 3) % 4] ^ *source;
        *source = rotated(*source, turns[i]);
        state[(i + 3) % 4] = mixed + *source;
    }
    return state[0];
}

static void long_mix(uint64_t state[WORDS], const char *block)
{
    static const uint8_t turns[WORDS] = {11, 32, 43, 31, 17, 28, 39, 57, 55, 54, 22, 46};
    for (size_t i = 0; i < WORDS; i++) {
        uint64_t *previous = &state[(i + WORDS - 1) % WORDS];
        state[i] += word_at(block, BLOCK, 8 * i);
        state[(i + 2) % WORDS] ^= state[(i + WORDS - 2) % WORDS];
        *previous = (*previous ^ state[i]) + state[(i + 1) % WORDS];
        state[i] = rotated(state[i], turns[i]);
    }
}

static uint64_t hash_long(const char *bytes, size_t length, uint64_t seed)
{
    uint64_t state[WORDS];
    for (size_t i = 0; i < WORDS; i++)
        state[i] = i % 3 == 2 ? FILLER : seed;
    for (; length >= BLOCK; bytes += BLOCK, length -= BLOCK)
        long_mix(state, bytes);
    for (size_t i = 0; i < WORDS; i++)
        state[i] += word_at(bytes, length, 8 * i);
    state[WORDS - 1] += (uint64_t)length << 56;

    static const uint8_t turns[WORDS] = {44, 15, 34, 21, 38, 33, 10, 13, 38, 53, 42, 54};
    for (size_t i = 0; i < 3 * sizeof turns; i++) {
        uint64_t *previous = &state[(i + WORDS - 1) % WORDS];
        uint64_t *next = &state[(i + 1) % WORDS];
        *previous += *next;
        state[(i + 2) % WORDS] ^= *previous;
        *next = rotated(*next, turns[i % WORDS]);
    }
    return state[0];
}

uint32_t spooky_hash32(const char *bytes, size_t length, uint32_t seed)
{
    return (uint32_t)(length < SHORT_LIMIT ? hash_short : hash_long)(bytes, length, seed);
}
