/* The ITEM lines of a reply to `stats cachedump`, with no key twice. */
#pragma once

#include "backend/keydump.h"
#include "base/block.h"

/* It starts as zeros. */
struct keylist {
    struct block *lines; /* or NULL */
    size_t count;
    uint64_t *hashes; /* of the keys: an open table, in which 0 is a free slot */
    size_t slots;
};

/* Does nothing if the key is there already. */
void keylist_add(struct keylist *list, const struct dumped_key *key);

static inline size_t keylist_length(const struct keylist *list)
{
    return list->lines ? block_length(list->lines) : 0;
}

/* Takes the lines out, and ends them with END. */
struct block *keylist_take_reply(struct keylist *list);

void keylist_destroy(struct keylist *list);
