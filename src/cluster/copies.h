/*
 * The keys whose items this member of a group has lately copied from one server to others. If that
 * server turns out to have missed writes whose keys nobody knows, any of those copies may be stale.
 * Every function may be called from any thread.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* The bound on all servers' together. */
enum { COPIES_BYTES_MAX = 16 << 20 };

struct copied_key {
    STAILQ_ENTRY(copied_key) entry;
    uint64_t time;
    uint32_t space;
    uint8_t length;
    char key[];
};

STAILQ_HEAD(copied_keys, copied_key);

struct copies {
    _Atomic uint64_t newest;      /* when the last was made; 0 once all are forgotten */
    _Atomic uint64_t crowded_out; /* when the last that has lost its room was made, or 0 */
    pthread_mutex_t mutex;        /* guards the rest */
    struct copied_keys keys;      /* oldest first */
    size_t bytes;
};

void copies_init(struct copies *copies);
void copies_destroy(struct copies *copies);

/* The oldest make room, so that they use at most `limit` bytes. */
void copies_add(struct copies *copies, uint32_t space, const char *key, size_t length,
                size_t limit);

void copies_forget_before(struct copies *copies, uint64_t time);

/* Moves those from `since` on to one queue of keys to delete. Returns whether there were any. */
bool copies_condemn(struct copies *copies, uint64_t since);

/* Whether any is in that queue, or has been taken and not yet deleted. */
bool copies_any_condemned(void);

/* The next of that queue, for the caller to free; or NULL. */
struct copied_key *copies_take_condemned(void);
void copies_note_deleted(void);
