#include "route/keylist.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/table_hash.h"

enum { FIRST_SLOTS = 1024 };

/* The slot that has the hash, or else the one where it belongs. */
static uint64_t *slot_for(const struct keylist *list, uint64_t hash)
{
    size_t index = hash & (list->slots - 1);
    while (list->hashes[index] != 0 && list->hashes[index] != hash)
        index = (index + 1) & (list->slots - 1);
    return &list->hashes[index];
}

static void grow(struct keylist *list)
{
    struct keylist before = *list;
    list->slots = MAX(2 * before.slots, FIRST_SLOTS);
    list->hashes = xcalloc(list->slots, sizeof *list->hashes);
    for (size_t i = 0; i < before.slots; i++)
        if (before.hashes[i] != 0)
            *slot_for(list, before.hashes[i]) = before.hashes[i];
    free(before.hashes);
}

static uint64_t hash_of(const struct dumped_key *key)
{
    uint64_t hash = table_hash(key->text, key->length, 0);
    return hash ? hash : 1;
}

bool keylist_lacks(const struct keylist *list, const struct dumped_key *key)
{
    uint64_t hash = hash_of(key);
    return (hash >> 32) % MAX(list->parts, 1) == list->part &&
           (list->count == 0 || *slot_for(list, hash) == 0);
}

void keylist_add(struct keylist *list, const struct dumped_key *key)
{
    if (list->count >= list->slots / 4 * 3)
        grow(list);
    uint64_t hash = hash_of(key);
    *slot_for(list, hash) = hash;
    list->count++;
}

bool keylist_next_part(struct keylist *list)
{
    if (list->part + 1 >= list->parts)
        return false;
    free(list->hashes);
    *list = (struct keylist){.part = list->part + 1, .parts = list->parts};
    return true;
}

void keylist_destroy(struct keylist *list)
{
    free(list->hashes);
}
