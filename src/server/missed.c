#include "server/missed.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/table_hash.h"
#include "server/lease.h"
#include "server/observer.h"

/* A record's share of malloc's bookkeeping and of the buckets. */
enum { RECORD_OVERHEAD = 28, FIRST_BUCKET_COUNT = 64 };
enum { BUCKETS_WORTH_RETURNING = 1 << 14, BUCKETS_PER_STEP = 2048 };

struct missed_key {
    struct missed_key *next;
    struct missed_record record;
    uint32_t hash;
    uint8_t length;
    char key[];
};

static _Atomic size_t bytes_limit;
static _Atomic size_t bytes_used;

void missed_set_limit(size_t bytes)
{
    bytes_limit = bytes;
}

size_t missed_bytes(void)
{
    return bytes_used;
}

bool missed_half_full(void)
{
    return bytes_used > bytes_limit / 2;
}

static size_t cost_of(size_t key_length)
{
    return offsetof(struct missed_key, key) + key_length + RECORD_OVERHEAD;
}

void missed_init(struct missed *missed)
{
    *missed = (struct missed){.is_observed = true};
    pthread_mutex_init(&missed->mutex, NULL);
}

static void unlink_key(struct missed *missed, struct missed_key **link)
{
    struct missed_key *entry = *link;
    *link = entry->next;
    bytes_used -= cost_of(entry->length);
    missed->count--;
    free(entry);
}

static void clear(struct missed *missed)
{
    for (size_t i = 0; i < missed->bucket_count; i++)
        while (missed->buckets[i])
            unlink_key(missed, &missed->buckets[i]);
    free(missed->buckets);
    missed->buckets = NULL;
    missed->bucket_count = 0;
}

void missed_destroy(struct missed *missed)
{
    clear(missed);
    pthread_mutex_destroy(&missed->mutex);
}

/* The link that points at the key's entry, or NULL. */
static struct missed_key **search(struct missed *missed, const char *key, size_t length)
{
    if (missed->count == 0)
        return NULL;
    uint32_t hash = (uint32_t)table_hash(key, length, 0);
    struct missed_key **link = &missed->buckets[hash & (missed->bucket_count - 1)];
    for (; *link; link = &(*link)->next)
        if ((*link)->length == length && memcmp((*link)->key, key, length) == 0)
            return link;
    return NULL;
}

static void link_key(struct missed *missed, struct missed_key *entry)
{
    struct missed_key **bucket = &missed->buckets[entry->hash & (missed->bucket_count - 1)];
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(struct missed *missed)
{
    struct missed_key **old = missed->buckets;
    size_t old_count = missed->bucket_count;
    missed->bucket_count = old_count ? 2 * old_count : FIRST_BUCKET_COUNT;
    missed->buckets = xcalloc(missed->bucket_count, sizeof(struct missed_key *));
    for (size_t i = 0; i < old_count; i++) {
        for (struct missed_key *entry = old[i], *next; entry; entry = next) {
            next = entry->next;
            link_key(missed, entry);
        }
    }
    free(old);
}

static struct missed_key *insert(struct missed *missed, const char *key, size_t length)
{
    if (atomic_fetch_add(&bytes_used, cost_of(length)) + cost_of(length) > bytes_limit &&
        !missed->is_unbounded) {
        bytes_used -= cost_of(length);
        return NULL;
    }
    if (missed->count == missed->bucket_count)
        grow(missed);
    struct missed_key *entry =
        xcalloc(1, MAX(sizeof *entry, offsetof(struct missed_key, key) + length));
    entry->hash = (uint32_t)table_hash(key, length, 0);
    entry->length = (uint8_t)length;
    memcpy(entry->key, key, length);
    link_key(missed, entry);
    missed->count++;
    return entry;
}

bool missed_add(struct missed *missed, const char *key, size_t length, struct missed_record record)
{
    pthread_mutex_lock(&missed->mutex);
    if (missed->is_closed) {
        pthread_mutex_unlock(&missed->mutex);
        return true;
    }
    struct missed_key **link = search(missed, key, length);
    struct missed_key *entry = link ? *link : insert(missed, key, length);
    if (link && entry) {
        record.expires_by = MIN(record.expires_by, entry->record.expires_by);
        record.origin = record.origin == MISSED_LOCAL ? entry->record.origin : record.origin;
    }
    record.stamp = ++missed->last_stamp;
    if (observer && missed->is_observed && entry &&
        (!link || record.expires_by != entry->record.expires_by ||
         record.origin != entry->record.origin))
        observer->record(missed, key, length, &record);
    if (entry)
        entry->record = record;
    bool is_first = !link && missed->count == 1;
    pthread_mutex_unlock(&missed->mutex);
    if (is_first)
        leases_wake();
    return entry != NULL;
}

bool missed_find(struct missed *missed, const char *key, size_t length,
                 struct missed_record *record)
{
    if (missed->count == 0)
        return false;
    pthread_mutex_lock(&missed->mutex);
    struct missed_key **link = search(missed, key, length);
    if (link)
        *record = (*link)->record;
    pthread_mutex_unlock(&missed->mutex);
    return link != NULL;
}

void missed_remove(struct missed *missed, const char *key, size_t length, uint32_t stamp)
{
    pthread_mutex_lock(&missed->mutex);
    struct missed_key **link = search(missed, key, length);
    if (link && (*link)->record.stamp == stamp) {
        if (observer && missed->is_observed)
            observer->record(missed, key, length, NULL);
        missed->removals++;
        unlink_key(missed, link);
    }
    bool was_large = missed->count == 0 && missed->bucket_count >= BUCKETS_WORTH_RETURNING;
    if (missed->count == 0)
        clear(missed);
    pthread_mutex_unlock(&missed->mutex);
    if (was_large)
        malloc_trim(0);
}

void missed_make_local(struct missed *missed, const char *key, size_t length, uint32_t stamp)
{
    pthread_mutex_lock(&missed->mutex);
    struct missed_key **link = search(missed, key, length);
    if (link && (*link)->record.stamp == stamp)
        (*link)->record.origin = MISSED_LOCAL;
    pthread_mutex_unlock(&missed->mutex);
}

void missed_visit(struct missed *missed, size_t wanted, missed_visitor *visit, void *context)
{
    pthread_mutex_lock(&missed->mutex);
    size_t visited = 0;
    for (size_t i = 0; i < missed->bucket_count && visited < wanted; i++) {
        const struct missed_key *entry =
            missed->buckets[missed->cursor++ & (missed->bucket_count - 1)];
        for (; entry; entry = entry->next, visited++)
            visit(entry->key, entry->length, entry->record, context);
    }
    pthread_mutex_unlock(&missed->mutex);
}

void missed_drain(struct missed *missed)
{
    pthread_mutex_lock(&missed->mutex);
    struct missed drained = {
        .count = missed->count, .buckets = missed->buckets, .bucket_count = missed->bucket_count};
    missed->removals++;
    missed->count = missed->bucket_count = 0;
    missed->buckets = NULL;
    pthread_mutex_unlock(&missed->mutex);
    clear(&drained);
}

/* Growth moves a key only to a later bucket, so none slips behind the cursor. */
bool missed_walk(struct missed *missed, size_t *cursor, missed_visitor *visit, void *context)
{
    pthread_mutex_lock(&missed->mutex);
    for (size_t end = MIN(*cursor + BUCKETS_PER_STEP, missed->bucket_count); *cursor < end;)
        for (const struct missed_key *entry = missed->buckets[(*cursor)++]; entry;
             entry = entry->next)
            visit(entry->key, entry->length, entry->record, context);
    bool more = *cursor < missed->bucket_count;
    pthread_mutex_unlock(&missed->mutex);
    return more;
}
