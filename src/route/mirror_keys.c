#include "route/mirror_keys.h"

#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "job/flushes.h"

enum { STRIPES = 4096 };

struct busy_key {
    uint64_t key;
    uint64_t flushes_seen;
    unsigned writes; /* under way at the source */
    bool overlapped; /* since there last were none */
    bool carried;
    bool outdated; /* a write has ended since the carrier set out */
    LIST_ENTRY(busy_key) entry;
};

static struct stripe {
    pthread_mutex_t mutex;
    LIST_HEAD(, busy_key) keys;
} stripes[STRIPES];

__attribute__((constructor)) static void init_stripes(void)
{
    for (size_t i = 0; i < STRIPES; i++)
        pthread_mutex_init(&stripes[i].mutex, NULL);
}

uint64_t mirror_key_of(const struct pool *mirror, const struct command *command)
{
    return XXH3_64bits_withSeed(command->key, command->key_length,
                                (uintptr_t)stripes + mirror->space);
}

/* Locks the key's stripe, until leave(). */
static struct busy_key *enter(uint64_t key)
{
    struct stripe *stripe = &stripes[key % STRIPES];
    struct busy_key *busy;
    pthread_mutex_lock(&stripe->mutex);
    LIST_FOREACH (busy, &stripe->keys, entry)
        if (busy->key == key)
            return busy;
    busy = xmalloc(sizeof *busy);
    *busy = (struct busy_key){.key = key};
    LIST_INSERT_HEAD(&stripe->keys, busy, entry);
    return busy;
}

static void leave(struct busy_key *busy)
{
    struct stripe *stripe = &stripes[busy->key % STRIPES];
    if (busy->writes == 0 && !busy->carried) {
        LIST_REMOVE(busy, entry);
        free(busy);
    }
    pthread_mutex_unlock(&stripe->mutex);
}

void mirror_key_begin_write(uint64_t key, bool has_rivals)
{
    struct busy_key *busy = enter(key);
    busy->overlapped = busy->writes++ > 0 || has_rivals;
    busy->flushes_seen = flushes_ended();
    leave(busy);
}

struct ended_write mirror_key_end_write(uint64_t key, bool changed_item)
{
    struct busy_key *busy = enter(key);
    struct ended_write ended = {.carries = changed_item && !busy->carried,
                                .alone = !busy->overlapped,
                                .flushes_seen = busy->flushes_seen};
    busy->writes--;
    busy->outdated |= changed_item && busy->carried;
    busy->carried |= changed_item;
    leave(busy);
    return ended;
}

bool mirror_key_claim(uint64_t key)
{
    struct busy_key *busy = enter(key);
    bool idle = busy->writes == 0 && !busy->carried;
    busy->carried |= idle;
    leave(busy);
    return idle;
}

bool mirror_key_release(uint64_t key)
{
    struct busy_key *busy = enter(key);
    bool done = !busy->outdated;
    busy->carried = !done;
    busy->outdated = false;
    leave(busy);
    return done;
}

void mirror_key_give_up(uint64_t key)
{
    struct busy_key *busy = enter(key);
    busy->carried = busy->outdated = false;
    leave(busy);
}
