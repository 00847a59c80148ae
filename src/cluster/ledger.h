/*
 * What on one memcached must not be served: the writes and flushes that it missed, and the items
 * under its watermarks. Aliases of one address, such as a name and its IP, share a ledger.
 */
#pragma once

#include <sys/queue.h>

#include "cluster/copies.h"
#include "cluster/missed.h"

#define WATERMARK_PENDING UINT64_MAX

enum { WATERMARK_ID_BLANKET, WATERMARK_ID_STAND_IN };

/*
 * A server's CAS tokens count up, so one token divides its items into those stored before a moment
 * and those stored since. A watermark is armed at that moment. It is pending, and hides every item,
 * until a connection has asked the server for a fresh token and settled it.
 */
struct watermark {
    _Atomic uint64_t token; /* items at or under it are old; 0 when it hides nothing */
    /* The same, but it outlasts a sweep: a reply on its way may hold an item that is now deleted.
     */
    _Atomic uint64_t token_for_replies;
    _Atomic uint64_t serial; /* the ledger's when it was armed */
    uint64_t settled_at;
    uint32_t id;         /* within its ledger; never reused */
    unsigned references; /* by snapshots */
    LIST_ENTRY(watermark) entry;
};

/*
 * The flushes that the proxy has to make up for. They are only ever sent as immediate ones: in
 * memcached a delayed flush brings back what an earlier flush removed.
 */
struct flush_debt {
    uint64_t serial; /* changes with each one that is owed */
    uint64_t due;    /* of the delayed flush that clients expect, or 0 */
    bool due_lost;   /* the server missed that one, or another flush will cancel it */
};

struct ledger {
    /* Read for every request, and seldom written. */
    _Atomic bool owes_flush; /* it missed a flush, so nothing on it may be read */
    _Atomic bool withheld;   /* not read, while other proxies make up for missed writes */
    _Atomic uint64_t serial; /* rises whenever a watermark is armed; 0 before the first */
    struct missed missed;

    struct watermark blanket;   /* over every key, when nothing says which ones are stale */
    struct watermark stand_in;  /* over the keys that it takes for another server under failover */
    _Atomic unsigned abandoned; /* connections whose writes may yet run */
    _Atomic bool inherited;     /* one of those stands for connections that nobody watches */
    _Atomic unsigned losses;    /* counts missed writes whose keys nobody knows */
    _Atomic unsigned retirements; /* rises before a watermark stops hiding */
    uint32_t id;                  /* never 0, never reused */

    /* For a group: see group/spread.h. */
    _Atomic bool is_source;        /* members copy items from it */
    _Atomic bool withheld_by_all;  /* as far as this member can tell */
    _Atomic uint32_t helped_stamp; /* of the last record from a time when it had a helper */
    struct copies copies;

    pthread_mutex_t mutex; /* guards the next two, and changes to any watermark */
    struct flush_debt debt;
    LIST_HEAD(, watermark) watermarks;

    /* The main thread's. */
    unsigned references;
    uint32_t last_watermark_id;
    bool in_service; /* some snapshot has had it */
};

/* Stands for what a ledger hid at one moment. */
struct ledger_moment {
    unsigned retirements;
    uint32_t removals;
    bool had_records;
};

/* Main thread. A ledger starts with one reference. */
struct ledger *ledger_new(void);
void ledger_release(struct ledger *ledger);

/* Main thread. A watermark with one reference, which stays pending until it is armed. */
struct watermark *ledger_add_watermark(struct ledger *ledger);
void ledger_release_watermark(struct ledger *ledger, struct watermark *watermark);

/* Main thread, before the others start. Takes up where an earlier process left off. */
void ledger_restore_debt(struct ledger *ledger, uint64_t due, bool due_lost, bool owes_flush);

/* Main thread. Tells the observer of every watermark and of the debt, as if they had changed. */
void ledger_report(struct ledger *ledger);

/* The rest may be called from any thread. */

/* Makes the watermark hide whatever the server holds now. */
void ledger_arm(struct ledger *ledger, struct watermark *watermark);

/* The server has missed writes of keys that nobody knows, so all that it holds counts as absent. */
void ledger_lose_track(struct ledger *ledger);

/* Whether other members of a group may have used the server since it missed that write. */
bool ledger_was_in_use(const struct ledger *ledger, struct missed_record record);

/* Gives the watermark a token that is known already, or 0 to retire it. */
void ledger_set_watermark(struct ledger *ledger, struct watermark *watermark, uint64_t token);

/* Whether any watermark hides anything. */
bool ledger_has_watermarks(struct ledger *ledger);

/*
 * Takes a fresh token that was asked for at `asked_at`, when the ledger had `serial`. Returns false
 * if a watermark is still pending.
 */
bool ledger_settle(struct ledger *ledger, uint64_t token, uint64_t serial, uint64_t asked_at);

/* Retires the watermarks that were settled before `clean_since`, but for the stand-in's. */
void ledger_retire_watermarks(struct ledger *ledger, uint64_t clean_since);

struct ledger_moment ledger_now(const struct ledger *ledger);

/*
 * Whether it still hides all that it did then. It lets go of an item once that is deleted, so it
 * can no longer judge what the server said of its items before.
 */
bool ledger_still_hides(const struct ledger *ledger, struct ledger_moment then);

/* A write of a key that the server may no longer keep has just ended there. */
void ledger_note_outdated_write(struct ledger *ledger);

/* Counts one abandoned connection for all those that nobody can watch any more. */
void ledger_inherit_abandoned(struct ledger *ledger);

/* One of the connections that `abandoned` counts can run no more writes. */
void ledger_end_abandoned(struct ledger *ledger);

/* A client's flush, which the server took or `missed`. `due` is when it takes effect, or 0. */
void ledger_note_flush(struct ledger *ledger, uint64_t due, bool missed);

/* For a name that moves: its new machine has missed any delayed flush that `from` awaits. */
void ledger_pass_on_delayed_flush(struct ledger *from, struct ledger *to);

/* Keeps the server out of use until it has been flushed. */
void ledger_owe_flush(struct ledger *ledger);

/* Names the flush that the server owes by now, or returns 0. */
uint64_t ledger_flush_owed(struct ledger *ledger);

/* Does nothing if the debt has grown since `serial` was returned. */
void ledger_flush_paid(struct ledger *ledger, uint64_t serial);
