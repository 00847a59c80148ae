#include "client/misslocks.h"

#include <pthread.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

/* Only a read shows a store through another proxy. The pause grows with the lock's age. */
#define SHORTEST_POLL (5 * MILLISECOND)
#define LONGEST_POLL (100 * MILLISECOND)
enum { AGE_PER_POLL = 8 };

enum { LOCKS = 1 << 16, WAYS = 4, ID_BUCKETS = 1024, CHAIN_MAX = 16 };

/* It stays after its end, to tell a miss from before the store from one after it. */
struct lock {
    uint64_t key;
    uint64_t holder; /* a waiter's id */
    uint64_t taken_at;
    uint64_t ends_at;
    uint64_t polled_at; /* or taken */
};

LIST_HEAD(waiter_list, miss_waiter);

static struct {
    pthread_mutex_t mutex;
    struct lock *locks; /* NULL until the first miss */
    struct waiter_list by_id[ID_BUCKETS];
    size_t waiter_count;
    uint64_t last_id;
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local struct waiter_list own_waiters;

/* The key's lock, or else the one to replace. Polls keep a lock that has waiters in the table. */
static struct lock *slot_for(uint64_t key)
{
    if (!table.locks)
        table.locks = xcalloc(LOCKS, sizeof *table.locks);
    struct lock *first = &table.locks[key % (LOCKS / WAYS) * WAYS];
    struct lock *oldest = first;
    for (struct lock *lock = first; lock < first + WAYS; lock++) {
        if (lock->key == key)
            return lock;
        if (lock->polled_at < oldest->polled_at)
            oldest = lock;
    }
    return oldest;
}

/* NULL unless a lock is in force. */
static struct lock *find_lock(uint64_t key)
{
    struct lock *lock = slot_for(key);
    return lock->key == key && clock_now() <= lock->ends_at ? lock : NULL;
}

static const struct miss_waiter *find_waiter(uint64_t id)
{
    const struct miss_waiter *waiter;
    LIST_FOREACH (waiter, &table.by_id[id % ID_BUCKETS], by_id)
        if (waiter->id == id)
            break;
    return waiter;
}

/* A client waits for one lock at a time, so holders form a chain. A long one counts as a circle. */
static bool would_deadlock(uint64_t id, uint64_t key)
{
    for (int length = 0; length < CHAIN_MAX; length++) {
        const struct lock *lock = find_lock(key);
        if (lock && lock->holder == id)
            return true;
        const struct miss_waiter *holder = lock ? find_waiter(lock->holder) : NULL;
        if (!holder)
            return false;
        key = holder->key;
    }
    return true;
}

static bool begin_wait(struct miss_waiter *waiter, struct miss miss)
{
    if (clock_now() >= miss.until || would_deadlock(waiter->id, miss.key))
        return false;
    if (table.waiter_count == MISS_WAITERS_MAX) {
        log_limited("miss_lock holds back %d clients, which is the most: others get their misses",
                    MISS_WAITERS_MAX);
        return false;
    }
    waiter->key = miss.key;
    waiter->until = miss.until;
    LIST_INSERT_HEAD(&table.by_id[waiter->id % ID_BUCKETS], waiter, by_id);
    LIST_INSERT_HEAD(&own_waiters, waiter, of_thread);
    table.waiter_count++;
    return true;
}

static void end_wait(struct miss_waiter *waiter)
{
    waiter->until = 0;
    LIST_REMOVE(waiter, by_id);
    LIST_REMOVE(waiter, of_thread);
    table.waiter_count--;
}

bool misslocks_note_miss(struct miss_waiter *waiter, struct miss miss)
{
    uint64_t now = clock_now();
    pthread_mutex_lock(&table.mutex);
    if (!waiter->id)
        waiter->id = ++table.last_id;
    struct lock *lock = slot_for(miss.key);
    bool waits = false;
    if (lock->key == miss.key) {
        /* A reload may have shortened it. */
        lock->ends_at = MIN(lock->ends_at, lock->taken_at + miss.duration);
        waits = lock->holder != waiter->id && miss.asked_at <= lock->ends_at &&
                begin_wait(waiter, miss);
    }
    if (!waits && !find_lock(miss.key))
        *lock = (struct lock){miss.key, waiter->id, now, now + miss.duration, now};
    pthread_mutex_unlock(&table.mutex);
    return waits;
}

void misslocks_release(uint64_t key)
{
    pthread_mutex_lock(&table.mutex);
    struct lock *lock = find_lock(key);
    if (lock) /* the cached time may be from before the store */
        lock->ends_at = MIN(lock->ends_at, clock_refresh());
    pthread_mutex_unlock(&table.mutex);
}

void misslocks_cancel(struct miss_waiter *waiter)
{
    if (!waiter->until)
        return;
    pthread_mutex_lock(&table.mutex);
    end_wait(waiter);
    pthread_mutex_unlock(&table.mutex);
}

/* One waiter polls for all. */
static bool take_poll(struct lock *lock)
{
    uint64_t pause = (lock->polled_at - lock->taken_at) / AGE_PER_POLL;
    if (clock_now() < lock->polled_at + MIN(MAX(pause, SHORTEST_POLL), LONGEST_POLL))
        return false;
    lock->polled_at = clock_now();
    return true;
}

size_t misslocks_wake(bool all, void (*wake)(struct miss_waiter *waiter))
{
    size_t count = 0;
    pthread_mutex_lock(&table.mutex);
    for (struct miss_waiter *waiter = LIST_FIRST(&own_waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, of_thread);
        struct lock *lock = find_lock(waiter->key);
        if (all || !lock || clock_now() >= waiter->until || take_poll(lock)) {
            end_wait(waiter);
            wake(waiter);
        }
        count++;
    }
    pthread_mutex_unlock(&table.mutex);
    return count;
}

void misslocks_pack(struct encoder *out)
{
    uint64_t now = clock_refresh();
    encode_number(out, table.last_id);
    for (size_t i = 0; table.locks && i < LOCKS; i++) {
        const struct lock *lock = &table.locks[i];
        if (lock->ends_at < now)
            continue;
        encode_number(out, lock->key);
        encode_number(out, lock->holder);
        encode_number(out, lock->taken_at);
        encode_number(out, lock->ends_at);
    }
}

void misslocks_unpack(struct decoder *in)
{
    pthread_mutex_lock(&table.mutex);
    table.last_id = decode_number(in);
    while (in->rest.length > 0 && !in->failed) {
        struct lock lock = {.key = decode_number(in)};
        lock.holder = decode_number(in);
        lock.taken_at = lock.polled_at = decode_number(in);
        lock.ends_at = decode_number(in);
        *slot_for(lock.key) = lock;
    }
    pthread_mutex_unlock(&table.mutex);
}
