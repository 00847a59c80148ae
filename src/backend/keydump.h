/*
 * Lists every key of one server, or fails. A key that is stored or deleted meanwhile may or may not
 * be listed. An empty server is not asked, and so cannot refuse.
 *
 * memcached has one crawler, which holds a lock while it waits for a reader. Each further request
 * for a dump then blocks one of the server's threads. So a dump has a connection of its own, is
 * read at full speed, and is asked for only while the server has no other.
 */
#pragma once

#include "protocol/text.h"
#include "server/server.h"

enum keydump_result {
    KEYDUMP_COMPLETE,
    KEYDUMP_BUSY,    /* with another dump or crawl: try again shortly */
    KEYDUMP_REFUSED, /* it cannot list all its keys, until its operator changes that */
    KEYDUMP_FAILED,  /* the connection did, or the server fell silent */
};

/*
 * Call with each result of one server's listings. `*since` starts at 0. Returns whether the server
 * has been busy for long enough to tell the operator.
 */
bool keydump_stays_busy(uint64_t *since, enum keydump_result result);
#define KEYDUMP_BUSY_REMEDY "end the client that it shows as `conn_watch` in `stats conns`"

struct dumped_key {
    const char *text;
    size_t length;
    struct span line; /* as the server wrote it, without its end */
    size_t item_size;
    uint64_t cas;          /* as the server counts, not shifted; 0 if it runs without tokens */
    uint64_t expires_at;   /* a Unix time by the server's clock, or 0 for never */
    uint64_t client_flags; /* 0 too from a release that does not say */
    uint64_t slab_class;
};

struct keydump_order {
    uint64_t patience;  /* the longest wait for this process's other dumps, and for the server */
    bool is_for_sample; /* it may lack keys, so an older release will do */
    unsigned negligible_items; /* a server with no more than these counts as empty */
    /* Gets the proxy's own items too. It must not wait for anything. */
    void (*on_key)(void *context, const struct dumped_key *key);
    /* `cause` ends a sentence that starts "server ADDRESS". It is NULL for a complete list. */
    void (*on_end)(void *context, enum keydump_result result, const char *cause);
    void *context;
};

struct keydump;

/*
 * For any thread with a loop. The callbacks run later on that thread, and the dump is gone once
 * on_end() is called. Keeps neither pointer.
 */
struct keydump *keydump_start(struct server *server, const struct keydump_order *order);

/* Unless `*dump` is NULL, stops its callbacks and sets it to NULL. on_key() may call this. */
void keydump_cancel(struct keydump **dump);

/* Of all threads, with the cancelled ones that are still being read. */
size_t keydumps_count(void);

/* At the end of a thread, when each of its dumps has ended or been cancelled. */
void keydumps_stop(void);
