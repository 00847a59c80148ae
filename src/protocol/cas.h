/*
 * Every server counts its CAS tokens up from 1, so one server's token could match an item on
 * another. Clients therefore see each server's tokens shifted by a constant of its own.
 */
#pragma once

#include <stdint.h>

/* 0 means "no token" in both directions. */
static inline uint64_t cas_for_client(uint64_t token, uint64_t offset)
{
    return token ? token + offset : 0;
}

static inline uint64_t cas_for_server(uint64_t token, uint64_t offset)
{
    if (token == 0)
        return 0;
    return token == offset ? UINT64_MAX : token - offset;
}
