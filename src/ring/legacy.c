#include "ring/legacy.h"

struct fnv {
    uint32_t basis;
    uint32_t prime;
};

static const struct fnv fnv_32 = {0x811c9dc5, 0x01000193};

/* Only the low half of the 64-bit result is kept, and only the low halves of these reach it. */
static const struct fnv fnv_64 = {0x84222325, 0x1b3};

static uint32_t sign_extended(char byte)
{
    return (uint32_t)(int32_t)(int8_t)byte;
}

static uint32_t fnv1(struct fnv fnv, const char *bytes, size_t length)
{
    uint32_t hash = fnv.basis;
    for (size_t i = 0; i < length; i++)
        hash = (hash * fnv.prime) ^ sign_extended(bytes[i]);
    return hash;
}

static uint32_t fnv1a(struct fnv fnv, const char *bytes, size_t length)
{
    uint32_t hash = fnv.basis;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ sign_extended(bytes[i])) * fnv.prime;
    return hash;
}

uint32_t legacy_fnv1_32(const char *bytes, size_t length)
{
    return fnv1(fnv_32, bytes, length);
}

uint32_t legacy_fnv1a_32(const char *bytes, size_t length)
{
    return fnv1a(fnv_32, bytes, length);
}

uint32_t legacy_fnv1_64(const char *bytes, size_t length)
{
    return fnv1(fnv_64, bytes, length);
}

uint32_t legacy_fnv1a_64(const char *bytes, size_t length)
{
    return fnv1a(fnv_64, bytes, length);
}

uint32_t legacy_one_at_a_time(const char *bytes, size_t length)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++) {
        hash = (hash + sign_extended(bytes[i])) * 1025;
        hash ^= hash >> 6;
    }
    hash *= 9;
    return (hash ^ hash >> 11) * 32769;
}

/* CRC-16/XMODEM in the low half; the high half keeps what a 16-bit register would shift out. */
uint32_t legacy_crc16(const char *bytes, size_t length)
{
    uint32_t crc = 0;
    for (size_t i = 0; i < length; i++) {
        uint32_t quotient = (crc >> 8 ^ (uint8_t)bytes[i]) & 0xff;
        quotient ^= quotient >> 4;
        crc = crc << 8 ^ ((quotient << 12 ^ quotient << 5 ^ quotient) & 0xffff);
    }
    return crc;
}

static uint32_t little_endian_16(const char *bytes)
{
    return (uint32_t)(uint8_t)bytes[0] | (uint32_t)(uint8_t)bytes[1] << 8;
}

static uint32_t hsieh_mix(uint32_t hash, unsigned left, uint32_t input, unsigned right)
{
    hash ^= hash << left ^ input;
    return hash + (hash >> right);
}

/* SuperFastHash, but starting from 0 rather than from the length. */
uint32_t legacy_hsieh(const char *bytes, size_t length)
{
    uint32_t hash = 0;
    for (; length >= 4; bytes += 4, length -= 4)
        hash = hsieh_mix(hash + little_endian_16(bytes), 16, little_endian_16(bytes + 2) << 11, 11);

    if (length == 3)
        hash = hsieh_mix(hash + little_endian_16(bytes), 16, sign_extended(bytes[2]) << 18, 11);
    else if (length == 2)
        hash = hsieh_mix(hash + little_endian_16(bytes), 11, 0, 17);
    else if (length == 1)
        hash = hsieh_mix(hash + (uint8_t)bytes[0], 10, 0, 1);

    hash = hsieh_mix(hash, 3, 0, 5);
    hash = hsieh_mix(hash, 4, 0, 17);
    return hsieh_mix(hash, 25, 0, 6);
}
