#include "placement/keylock.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/table_hash.h"

enum { STRIPES = 2048 };

/* Keys with the same 64-bit hash share a lock, which can only make one of them wait. */
struct key_lock {
    uint64_t hash;
    unsigned holders;
    bool exclusive;
    struct key_claims waiting;
    LIST_ENTRY(key_lock) entry;
};

static struct stripe {
    pthread_mutex_t mutex;
    LIST_HEAD(, key_lock) locks;
} stripes[STRIPES];

__attribute__((constructor)) static void init_stripes(void)
{
    for (size_t i = 0; i < STRIPES; i++)
        pthread_mutex_init(&stripes[i].mutex, NULL);
}

static uint64_t hash_of(struct lock_key key)
{
    return table_hash(key.text, key.length, key.space);
}

static struct stripe *enter(uint64_t hash)
{
    struct stripe *stripe = &stripes[hash % STRIPES];
    pthread_mutex_lock(&stripe->mutex);
    return stripe;
}

static struct key_lock *find(struct stripe *stripe, uint64_t hash)
{
    struct key_lock *lock;
    LIST_FOREACH (lock, &stripe->locks, entry)
        if (lock->hash == hash)
            break;
    return lock;
}

static struct key_lock *find_or_add(struct stripe *stripe, uint64_t hash)
{
    struct key_lock *lock = find(stripe, hash);
    if (lock)
        return lock;
    lock = xmalloc(sizeof *lock);
    *lock = (struct key_lock){.hash = hash};
    TAILQ_INIT(&lock->waiting);
    LIST_INSERT_HEAD(&stripe->locks, lock, entry);
    return lock;
}

static void wake(struct key_claim *claim)
{
    if (claim->loop == loop_current())
        loop_defer(&claim->granted);
    else
        loop_post(claim->loop, &claim->granted);
}

static void grant_waiting(struct key_lock *lock)
{
    for (struct key_claim *claim; (claim = TAILQ_FIRST(&lock->waiting));) {
        if (lock->holders > 0 && (lock->exclusive || claim->exclusive))
            return;
        TAILQ_REMOVE(&lock->waiting, claim, entry);
        lock->holders++;
        lock->exclusive = claim->exclusive;
        wake(claim);
    }
}

static void displace_last(struct key_lock *lock, struct key_claim *claim)
{
    struct key_claim *last = TAILQ_LAST(&lock->waiting, key_claims);
    TAILQ_INIT(&claim->displaced);
    if (!last || last->kind != claim->kind || last->key.length != claim->key.length ||
        memcmp(last->key.text, claim->key.text, claim->key.length) != 0)
        return;
    TAILQ_REMOVE(&lock->waiting, last, entry);
    TAILQ_CONCAT(&claim->displaced, &last->displaced, entry);
    TAILQ_INSERT_TAIL(&claim->displaced, last, entry);
}

void keylock_supersede(struct key_claim *claim)
{
    for (struct key_claim *earlier; (earlier = TAILQ_FIRST(&claim->displaced));) {
        TAILQ_REMOVE(&claim->displaced, earlier, entry);
        earlier->is_superseded = true;
        wake(earlier);
    }
}

void keylock_acquire(struct key_claim *claim, struct lock_key key, bool exclusive)
{
    claim->key = key;
    claim->hash = hash_of(key);
    claim->exclusive = exclusive;
    claim->loop = loop_current();
    struct stripe *stripe = enter(claim->hash);
    struct key_lock *lock = find_or_add(stripe, claim->hash);
    if (claim->kind)
        displace_last(lock, claim);
    TAILQ_INSERT_TAIL(&lock->waiting, claim, entry);
    grant_waiting(lock);
    pthread_mutex_unlock(&stripe->mutex);
}

static void release(uint64_t hash, struct key_claims *next)
{
    struct stripe *stripe = enter(hash);
    struct key_lock *lock = find(stripe, hash);
    lock->holders--;
    if (next && !TAILQ_EMPTY(next)) {
        TAILQ_CONCAT(next, &lock->waiting, entry);
        TAILQ_CONCAT(&lock->waiting, next, entry);
    }
    grant_waiting(lock);
    if (lock->holders == 0) {
        LIST_REMOVE(lock, entry);
        free(lock);
    }
    pthread_mutex_unlock(&stripe->mutex);
}

void keylock_release(struct key_claim *claim)
{
    release(claim->hash, &claim->displaced);
}

uint64_t keylock_pin(struct lock_key key)
{
    uint64_t hash = hash_of(key);
    struct stripe *stripe = enter(hash);
    struct key_lock *lock = find_or_add(stripe, hash);
    lock->holders++;
    lock->exclusive = true;
    pthread_mutex_unlock(&stripe->mutex);
    return hash;
}

void keylock_unpin(uint64_t pin)
{
    release(pin, NULL);
}

bool keylock_is_awaited(const struct key_claim *claim)
{
    struct stripe *stripe = enter(claim->hash);
    bool awaited = !TAILQ_EMPTY(&find(stripe, claim->hash)->waiting);
    pthread_mutex_unlock(&stripe->mutex);
    return awaited;
}

bool keylock_is_held(struct lock_key key)
{
    uint64_t hash = hash_of(key);
    struct stripe *stripe = enter(hash);
    bool held = find(stripe, hash) != NULL;
    pthread_mutex_unlock(&stripe->mutex);
    return held;
}
