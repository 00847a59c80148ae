/* What one model memcached holds: items, a counter for CAS tokens, and a clock of whole seconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "arena.h"

/* Times are readings of the store's clock. */
struct stored {
    struct bytes key;
    struct bytes value;
    uint32_t flags;
    uint64_t cas;
    int64_t written;
    int64_t expires; /* or 0 */
    LIST_ENTRY(stored) entry;
};

struct store {
    LIST_HEAD(, stored) items;
    uint64_t last_cas;
    unsigned pid;
    uint64_t lag;        /* of its clock: less than a second */
    int64_t flush_at;    /* or 0 */
    uint64_t full_until; /* an instant: it stores nothing before then */
};

enum store_mode {
    MODE_SET = 'S',
    MODE_ADD = 'E',
    MODE_REPLACE = 'R',
    MODE_APPEND = 'A',
    MODE_PREPEND = 'P',
};

struct store_request {
    enum store_mode mode;
    const char *key;
    const char *data;
    size_t length;
    uint32_t flags;
    int64_t exptime;
    const char *cas; /* that the item must have, or NULL */
};

enum store_result { STORE_DONE, STORE_REFUSED, STORE_EXISTS, STORE_NOT_FOUND, STORE_FULL };
#define STORE_FULL_REPLY "SERVER_ERROR out of memory storing object"

/* Empty, as after a restart. */
void store_init(struct store *store);

/* Unix time, as the store sees it. */
int64_t store_clock(const struct store *store);

bool store_is_live(const struct store *store, const struct stored *item);

/* NULL unless there is a live item. */
struct stored *store_find(struct store *store, const char *key);

enum store_result store_put(struct store *store, const struct store_request *request);
void store_touch(const struct store *store, struct stored *item, int64_t exptime);
void store_remove(struct stored *item);

/* False if the value is not a number. */
bool store_count(struct store *store, struct stored *item, bool up, uint64_t delta);

void store_flush(struct store *store, int64_t delay);

/* Seconds, or -1 for an item that does not expire. */
int64_t store_time_left(const struct store *store, const struct stored *item);
