#include "cluster/copies.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"

/* It outlives the servers that its keys came from. */
static struct {
    _Atomic bool has_keys;
    _Atomic unsigned taken;
    pthread_mutex_t mutex;
    struct copied_keys keys;
} condemned = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void copies_init(struct copies *copies)
{
    pthread_mutex_init(&copies->mutex, NULL);
    STAILQ_INIT(&copies->keys);
}

void copies_destroy(struct copies *copies)
{
    copies_forget_before(copies, UINT64_MAX);
    pthread_mutex_destroy(&copies->mutex);
}

/* With what malloc adds. */
static size_t size_of(const struct copied_key *copied)
{
    return sizeof *copied + copied->length + 2 * sizeof(size_t);
}

static void drop_oldest(struct copies *copies)
{
    struct copied_key *oldest = STAILQ_FIRST(&copies->keys);
    STAILQ_REMOVE_HEAD(&copies->keys, entry);
    copies->bytes -= size_of(oldest);
    free(oldest);
}

void copies_add(struct copies *copies, uint32_t space, const char *key, size_t length, size_t limit)
{
    struct copied_key *copied = xmalloc(sizeof *copied + length);
    *copied = (struct copied_key){.time = clock_now(), .space = space, .length = (uint8_t)length};
    memcpy(copied->key, key, length);
    pthread_mutex_lock(&copies->mutex);
    STAILQ_INSERT_TAIL(&copies->keys, copied, entry);
    copies->bytes += size_of(copied);
    copies->newest = copied->time;
    while (copies->bytes > limit) {
        copies->crowded_out = STAILQ_FIRST(&copies->keys)->time;
        drop_oldest(copies);
    }
    pthread_mutex_unlock(&copies->mutex);
}

void copies_forget_before(struct copies *copies, uint64_t time)
{
    pthread_mutex_lock(&copies->mutex);
    while (!STAILQ_EMPTY(&copies->keys) && STAILQ_FIRST(&copies->keys)->time < time)
        drop_oldest(copies);
    if (copies->crowded_out < time)
        copies->crowded_out = 0;
    if (copies->newest < time)
        copies->newest = 0;
    pthread_mutex_unlock(&copies->mutex);
}

bool copies_condemn(struct copies *copies, uint64_t since)
{
    struct copied_keys spared = STAILQ_HEAD_INITIALIZER(spared);
    pthread_mutex_lock(&copies->mutex);
    copies->bytes = 0;
    copies->newest = 0;
    for (struct copied_key *next; (next = STAILQ_FIRST(&copies->keys)) && next->time < since;) {
        STAILQ_REMOVE_HEAD(&copies->keys, entry);
        STAILQ_INSERT_TAIL(&spared, next, entry);
        copies->bytes += size_of(next);
        copies->newest = next->time;
    }
    if (copies->crowded_out >= since)
        copies->crowded_out = 0;
    bool had_keys = !STAILQ_EMPTY(&copies->keys);

    pthread_mutex_lock(&condemned.mutex);
    if (!condemned.has_keys)
        STAILQ_INIT(&condemned.keys);
    STAILQ_CONCAT(&condemned.keys, &copies->keys);
    condemned.has_keys = !STAILQ_EMPTY(&condemned.keys);
    pthread_mutex_unlock(&condemned.mutex);
    STAILQ_CONCAT(&copies->keys, &spared);
    pthread_mutex_unlock(&copies->mutex);
    return had_keys;
}

bool copies_any_condemned(void)
{
    return condemned.has_keys || condemned.taken > 0;
}

void copies_note_deleted(void)
{
    condemned.taken--;
}

struct copied_key *copies_take_condemned(void)
{
    if (!condemned.has_keys)
        return NULL;
    pthread_mutex_lock(&condemned.mutex);
    struct copied_key *next = STAILQ_FIRST(&condemned.keys);
    if (next) {
        STAILQ_REMOVE_HEAD(&condemned.keys, entry);
        condemned.taken++;
    }
    condemned.has_keys = !STAILQ_EMPTY(&condemned.keys);
    pthread_mutex_unlock(&condemned.mutex);
    return next;
}
