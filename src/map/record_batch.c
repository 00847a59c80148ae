#include "map/record_batch.h"

#include <string.h>

#include "base/alloc.h"

static void pick(struct record_batch *batch, const char *key, size_t length,
                 struct missed_record record)
{
    if (batch->count % BATCH_KEYS == 0)
        batch->list = xreallocarray(batch->list, batch->count + BATCH_KEYS, sizeof *batch->list);
    struct picked *picked = &batch->list[batch->count++];
    picked->record = record;
    picked->length = (uint8_t)length;
    memcpy(picked->key, key, length);
}

static void walk(struct missed *missed, missed_visitor *visit, struct record_batch *batch)
{
    for (size_t cursor = 0; missed_walk(missed, &cursor, visit, batch);)
        continue;
}

static void pick_listed(const char *key, size_t length, struct missed_record record, void *context)
{
    struct record_batch *batch = context;
    if (record.expires_by == 0 &&
        ((record.origin == MISSED_OWN && !stamp_is_after(record.stamp, batch->own_until)) ||
         (record.origin == MISSED_RELAYED && !stamp_is_after(record.stamp, batch->relayed_until))))
        pick(batch, key, length, record);
}

struct record_batch record_batch_listed(struct missed *missed, uint32_t own_until,
                                        uint32_t relayed_until)
{
    struct record_batch batch = {.own_until = own_until, .relayed_until = relayed_until};
    walk(missed, pick_listed, &batch);
    return batch;
}

static void pick_unsent(const char *key, size_t length, struct missed_record record, void *context)
{
    struct record_batch *batch = context;
    if (record.origin == MISSED_OWN && record.expires_by == 0 &&
        stamp_is_after(record.stamp, batch->after) &&
        !stamp_is_after(record.stamp, batch->own_until))
        pick(batch, key, length, record);
}

struct record_batch record_batch_unsent(struct missed *missed, uint32_t after)
{
    struct record_batch batch = {.after = after, .own_until = missed->last_stamp};
    walk(missed, pick_unsent, &batch);
    return batch;
}

/* The stamps of records that were replaced or are gone leave gaps. */
struct record_batch record_batch_next(struct missed *missed, uint32_t after)
{
    struct record_batch batch = record_batch_unsent(missed, after);
    uint32_t first = batch.own_until;
    for (size_t i = 0; i < batch.count; i++)
        first =
            stamp_is_after(first, batch.list[i].record.stamp) ? batch.list[i].record.stamp : first;
    while (batch.count > BATCH_KEYS) {
        batch.own_until = first + (batch.own_until - first) / 2;
        size_t kept = 0;
        for (size_t i = 0; i < batch.count; i++)
            if (!stamp_is_after(batch.list[i].record.stamp, batch.own_until))
                batch.list[kept++] = batch.list[i];
        batch.count = kept;
    }
    return batch;
}
