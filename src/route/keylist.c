#include "route/keylist.h"

#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "protocol/command.h"
#include "protocol/text.h"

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

/*
 * A dump gives the size of the whole item: memcached's header, the key and its NUL, the value and
 * its CRLF, and a token and flags unless they are 0.
 */
static size_t value_length(const struct dumped_key *key)
{
    enum { HEADER = 48 };
    size_t rest = HEADER + key->length + 1 + 2 + (key->cas ? sizeof(uint64_t) : 0) +
                  (key->client_flags ? sizeof(uint32_t) : 0);
    return key->item_size - MIN(key->item_size, rest);
}

void keylist_add(struct keylist *list, const struct dumped_key *key)
{
    if (list->count >= list->slots / 4 * 3)
        grow(list);
    uint64_t hash = MAX(XXH3_64bits_withSeed(key->text, key->length, (uintptr_t)list), 1);
    uint64_t *slot = slot_for(list, hash);
    if (*slot != 0)
        return;
    *slot = hash;
    list->count++;

    block_reserve(&list->lines, COMMAND_LINE_MAX);
    char *out = mempcpy(text_put(list->lines->end, "ITEM "), key->text, key->length);
    out = text_put_unsigned(text_put(out, " ["), value_length(key));
    out = text_put_unsigned(text_put(out, " b; "), key->expires_at);
    list->lines->end = text_put(out, " s]\r\n");
}

struct block *keylist_take_reply(struct keylist *list)
{
    struct block *reply = list->lines;
    list->lines = NULL;
    block_append(&reply, "END\r\n", strlen("END\r\n"));
    return reply;
}

void keylist_destroy(struct keylist *list)
{
    block_release(&list->lines);
    free(list->hashes);
}
