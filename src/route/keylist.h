/*
 * The keys that a listing has named, so that it names none twice. To bound their memory, it can
 * take the keys in parts, by their hashes.
 */
#pragma once

#include "backend/keydump.h"

/* It starts as zeros. */
struct keylist {
    size_t count;     /* in this part */
    uint64_t *hashes; /* of the keys: an open table, in which 0 is a free slot */
    size_t slots;
    uint64_t part;
    uint64_t parts; /* 0 stands for 1 */
};

/* About the memory for each key. */
enum { KEYLIST_KEY_BYTES = 16 };

/* Whether the key belongs to this part, and has not been added yet. */
bool keylist_lacks(const struct keylist *list, const struct dumped_key *key);

/* For a key that it lacks. */
void keylist_add(struct keylist *list, const struct dumped_key *key);

/* Forgets the keys, and goes on to the next part. False if there is none. */
bool keylist_next_part(struct keylist *list);

void keylist_destroy(struct keylist *list);
