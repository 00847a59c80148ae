/* One client's connection. It belongs to one worker, and frees itself once it is done. */
#pragma once

#include "base/loop.h"
#include "client/reply_writer.h"
#include "trace/meter.h"

struct client {
    struct intake intake;
    struct block *input; /* what has been read and not yet taken in, or NULL */
    struct reply_writer writer;

    struct meter meter;
    uint64_t progress; /* its bytes, less those in transit, when pressure last asked */

    uint64_t login;       /* of users_log_in(), or 0 */
    struct stream stream; /* closed once it is dropped */
    uint32_t entrance;    /* names the listener that it came by, and what that served then */
    struct event *readable;
    struct event *writable;
    struct event *closing; /* a timer, once it is draining or lingering */
    uint32_t pacing_mark;
    bool reading;
    bool blocked;      /* on writing */
    bool at_end;       /* of its input */
    bool write_failed; /* what it sent before is still carried out */
    bool lingering;    /* all is answered, and it has been told so */
    bool delayed;      /* its replies wait for others from the same burst */
    bool overdue;      /* they have waited long enough */

    bool held; /* for the next program */
    struct task service;
    LIST_ENTRY(client) entry;
    LIST_ENTRY(client) delayed_entry;
};

LIST_HEAD(client_list, client);

/* All of these act on the calling worker's clients. */

void clients_start(void (*on_closed)(void));
void clients_stop(void);
const struct client_list *clients_all(void);

/* One walk at a time, which may span passes. It leaves out later clients, and ends with NULL. */
void clients_walk_begin(void);
const struct client *clients_walk_next(void);

struct newcomer {
    struct stream stream;
    uint32_t space; /* of the pool which its port serves alone, or 0 */
    uint32_t entrance;
    uint64_t login;
    struct block *input; /* that has been read already, or NULL */
};

/* Takes over the stream and the input. */
struct client *client_open(struct newcomer newcomer);

/* For an upgrade: from now on it sends no request to a server. Its replies are still written. */
void client_hold(struct client *client);

/* Takes no more commands than have already arrived, and closes once those are answered. */
void client_drain(struct client *client);

/* Drains those whose port's pool is gone, so that they connect to whatever is there now. */
void clients_review_pools(void);

/* Closes at once and discards its replies. `cause` is for the debug log. */
void client_close(struct client *client, const char *cause);
