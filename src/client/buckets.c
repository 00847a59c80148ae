#include "client/buckets.h"

#include <pthread.h>
#include <sodium.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"

enum { SET_BITS = 13, SETS = 1 << SET_BITS, WAYS = 8, NANOSECONDS = 1000 };

struct bucket {
    struct bucket_state state;
    int64_t usual_reply;
    int64_t advanced; /* for the replies that are yet to come */
    int64_t unanswered;
};

struct set {
    pthread_mutex_t mutex;
    struct bucket buckets[WAYS];
};

static struct set *sets;

static uint64_t multiplier; /* random, so that nobody can aim addresses at another's set */

void buckets_start(void)
{
    if (sets)
        return;
    randombytes_buf(&multiplier, sizeof multiplier);
    multiplier |= 1;
    sets = xcalloc(SETS, sizeof *sets);
    for (size_t i = 0; i < SETS; i++)
        pthread_mutex_init(&sets[i].mutex, NULL);
}

/* A bucket that is paid for until then, or earlier, is as good as new. */
static int64_t idle_due(void)
{
    return ((int64_t)clock_now() - (int64_t)SECOND) * NANOSECONDS;
}

static int64_t due_of(const struct bucket *bucket)
{
    return MAX(bucket->state.requests_due, bucket->state.bytes_due);
}

static struct set *set_of(uint64_t id)
{
    return &sets[id * multiplier >> (64 - SET_BITS)];
}

/*
 * A newcomer takes over the bucket that owes least, with its debt. So a full table may hold a
 * client back too much, but lets none off.
 */
static struct bucket *lock_bucket(uint64_t id)
{
    struct set *set = set_of(id);
    pthread_mutex_lock(&set->mutex);
    struct bucket *least = set->buckets;
    for (struct bucket *bucket = set->buckets; bucket < set->buckets + WAYS; bucket++) {
        if (bucket->state.id == id)
            return bucket;
        if (due_of(bucket) < due_of(least))
            least = bucket;
    }
    *least = (struct bucket){.state = {id, least->state.requests_due, least->state.bytes_due}};
    return least;
}

static void unlock_bucket(const struct bucket *bucket)
{
    pthread_mutex_unlock(&set_of(bucket->state.id)->mutex);
}

static void add_costs(struct bucket *bucket, int64_t requests, int64_t bytes)
{
    bucket->state.requests_due = MAX(bucket->state.requests_due, idle_due()) + requests;
    bucket->state.bytes_due = MAX(bucket->state.bytes_due, idle_due()) + bytes;
}

/* Without it, all of a client's connections would fetch a large value at the same moment. */
static int64_t give_advance(struct bucket *bucket)
{
    bucket->advanced += bucket->usual_reply;
    bucket->unanswered++;
    return bucket->usual_reply;
}

static int64_t take_advance(struct bucket *bucket)
{
    if (bucket->unanswered == 0)
        return 0;
    int64_t share = bucket->advanced / bucket->unanswered--;
    bucket->advanced -= share;
    return share;
}

uint64_t buckets_charge(const struct charge *request)
{
    struct bucket *bucket = lock_bucket(request->bucket);
    add_costs(bucket, request->requests,
              request->bytes + (request->is_read ? give_advance(bucket) : 0));
    int64_t due = MAX(request->requests ? bucket->state.requests_due : 0,
                      request->bytes ? bucket->state.bytes_due : 0);
    unlock_bucket(bucket);
    return (uint64_t)MAX(due, 0) / NANOSECONDS;
}

void buckets_refund(const struct charge *request)
{
    struct bucket *bucket = lock_bucket(request->bucket);
    add_costs(bucket, -request->requests,
              -request->bytes - (request->is_read ? take_advance(bucket) : 0));
    unlock_bucket(bucket);
}

void buckets_settle(const struct charge *reply)
{
    struct bucket *bucket = lock_bucket(reply->bucket);
    add_costs(bucket, 0, reply->bytes - (reply->is_read ? take_advance(bucket) : 0));
    if (reply->is_read)
        bucket->usual_reply += (reply->bytes - bucket->usual_reply) / (bucket->usual_reply ? 8 : 1);
    unlock_bucket(bucket);
}

struct bucket_state *buckets_save(size_t *count)
{
    struct bucket_state *states = xcalloc(sets ? SETS * WAYS : 1, sizeof *states);
    *count = 0;
    for (size_t i = 0; sets && i < SETS; i++) {
        pthread_mutex_lock(&sets[i].mutex);
        for (size_t j = 0; j < WAYS; j++)
            if (due_of(&sets[i].buckets[j]) > idle_due())
                states[(*count)++] = sets[i].buckets[j].state;
        pthread_mutex_unlock(&sets[i].mutex);
    }
    return states;
}

void buckets_restore(struct bucket_state state)
{
    if (!sets) /* the new file has no limits */
        return;
    struct bucket *bucket = lock_bucket(state.id);
    bucket->state = state;
    unlock_bucket(bucket);
}
