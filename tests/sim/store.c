#include "store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "random.h"
#include "scheduler.h"

enum { RELATIVE_MAX = 30 * 24 * 3600 };

void store_init(struct store *store)
{
    *store = (struct store){.lag = random_below(SECOND), .pid = store->pid + 1};
}

int64_t store_clock(const struct store *store)
{
    return unix_time_at(now() - store->lag);
}

static int64_t absolute(const struct store *store, int64_t exptime)
{
    return exptime == 0 || exptime > RELATIVE_MAX ? exptime : store_clock(store) + exptime;
}

bool store_is_live(const struct store *store, const struct stored *item)
{
    int64_t clock = store_clock(store);
    bool flushed = store->flush_at <= clock && item->written <= store->flush_at;
    return !flushed && (item->expires == 0 || clock < item->expires);
}

struct stored *store_find(struct store *store, const char *key)
{
    struct stored *item;
    LIST_FOREACH (item, &store->items, entry)
        if (strcmp(item->key.start, key) == 0)
            break;
    if (!item || store_is_live(store, item))
        return item;
    store_remove(item);
    return NULL;
}

void store_remove(struct stored *item)
{
    LIST_REMOVE(item, entry);
}

void store_touch(const struct store *store, struct stored *item, int64_t exptime)
{
    item->expires = absolute(store, exptime);
}

static void stamp(struct store *store, struct stored *item)
{
    item->cas = ++store->last_cas;
    item->written = store_clock(store);
}

static enum store_result judge(const struct store_request *request, const struct stored *old)
{
    if (request->cas && !old)
        return STORE_NOT_FOUND;
    if (request->cas && strtoull(request->cas, NULL, 10) != old->cas)
        return STORE_EXISTS;
    if (request->mode == MODE_SET)
        return STORE_DONE;
    return (request->mode == MODE_ADD) == !old ? STORE_DONE : STORE_REFUSED;
}

enum store_result store_put(struct store *store, const struct store_request *request)
{
    struct stored *item = store_find(store, request->key);
    if (now() < store->full_until) {
        if (item && request->mode == MODE_SET && !request->cas)
            store_remove(item);
        return STORE_FULL;
    }
    enum store_result result = judge(request, item);
    if (result != STORE_DONE)
        return result;
    if (!item) {
        item = arena_take(sizeof *item);
        bytes_append(&item->key, request->key, strlen(request->key));
        LIST_INSERT_HEAD(&store->items, item, entry);
    }

    struct bytes value = {0};
    if (request->mode == MODE_APPEND)
        value = item->value;
    bytes_append(&value, request->data, request->length);
    if (request->mode == MODE_PREPEND)
        bytes_append(&value, item->value.start, item->value.length);
    item->value = value;
    if (request->mode != MODE_APPEND && request->mode != MODE_PREPEND) {
        item->flags = request->flags;
        store_touch(store, item, request->exptime);
    }
    stamp(store, item);
    return STORE_DONE;
}

bool store_count(struct store *store, struct stored *item, bool up, uint64_t delta)
{
    char *end;
    uint64_t number = strtoull(item->value.start, &end, 10);
    if (end == item->value.start || *end)
        return false;
    item->value.length = 0;
    bytes_print(&item->value, "%" PRIu64, up ? number + delta : number - MIN(number, delta));
    stamp(store, item);
    return true;
}

/*
 * As in memcached, a flush cancels one that is still to come. A delayed one begins a second early,
 * and also takes what is written during that second.
 */
void store_flush(struct store *store, int64_t delay)
{
    for (struct stored *item = LIST_FIRST(&store->items); item; item = LIST_NEXT(item, entry))
        if (delay <= 0 || !store_is_live(store, item))
            store_remove(item);
    store->flush_at = delay > 0 ? absolute(store, delay) - 1 : 0;
}

int64_t store_time_left(const struct store *store, const struct stored *item)
{
    return item->expires ? item->expires - store_clock(store) : -1;
}
