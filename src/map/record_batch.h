/* Picks a server's records of failed writes by their stamps, for the lists of relay.h. */
#pragma once

#include "protocol/command.h"
#include "server/missed.h"

/* A list takes this many at a time. */
enum { BATCH_KEYS = 1024 };

/* Copies, since a walk holds the records' lock. The caller frees `list`. */
struct record_batch {
    struct picked {
        struct missed_record record;
        uint8_t length;
        char key[KEY_MAX];
    } * list;
    size_t count;
    uint32_t after;
    uint32_t own_until;
    uint32_t relayed_until;
};

/* Stamps wrap round. */
static inline bool stamp_is_after(uint32_t stamp, uint32_t other)
{
    return (int32_t)(stamp - other) > 0;
}

/* This proxy's own records, and those that it has imported, each up to a stamp. */
struct record_batch record_batch_listed(struct missed *missed, uint32_t own_until,
                                        uint32_t relayed_until);

/* This proxy's own records after that stamp. They reach up to `own_until`. */
struct record_batch record_batch_unsent(struct missed *missed, uint32_t after);

/* The same, but only the first BATCH_KEYS or fewer. */
struct record_batch record_batch_next(struct missed *missed, uint32_t after);
