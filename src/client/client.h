/* One client's connection. It belongs to one worker, and frees itself once it is done. */
#pragma once

#include "base/loop.h"
#include "client/login.h"
#include "client/misswait.h"
#include "client/reply_writer.h"
#include "protocol/proxy_header.h"
#include "trace/meter.h"

struct client {
    struct intake intake;
    struct block *input; /* what has been read and not yet taken in, or NULL */
    struct reply_writer writer;
    struct misswait *misswait; /* NULL until it first meets `miss_lock` */

    struct meter meter;
    uint64_t progress; /* the bytes that had got through, when pressure.c last asked */

    uint64_t login;       /* of users_log_in(), or 0 */
    struct stream stream; /* closed once it is dropped */
    uint32_t cohort;      /* see acceptor.h */
    struct event *readable;
    struct event *writable;
    struct event *closing; /* a timer, once it is draining or lingering */
    uint32_t heard_in;     /* the last client_activity.window in which it sent something */
    bool reading;
    bool blocked;      /* on writing */
    bool at_end;       /* of its input */
    bool write_failed; /* what it sent before is still carried out */
    bool lingering;    /* all is answered, and it has been told so */
    bool delayed;      /* its replies wait for others from the same burst */
    bool overdue;      /* they have waited long enough */

    bool held; /* by client_hold() */
    struct task service;
    LIST_ENTRY(client) entry;
    LIST_ENTRY(client) delayed_entry;
};

LIST_HEAD(client_list, client);

/* Each worker's connections, with those that are yet to be clients or to reach it. */
extern _Atomic size_t connection_counts[THREADS_MAX];

/* What this worker's clients have sent. worker/pacing.c reads it, and resets it. */
extern _Thread_local struct client_activity {
    uint32_t window; /* numbers the period in which `clients` is counted */
    uint64_t clients;
    uint64_t reads;
} client_activity;

/* All of these act on the calling worker's clients. */

void clients_start(void);
void clients_stop(void);
const struct client_list *clients_all(void);

/* Iterates over them, across passes of the loop, one walk at a time. It leaves out later clients,
 * and ends with NULL. */
void clients_walk_begin(void);
const struct client *clients_walk_next(void);

/* A connection that is not yet a client. */
struct newcomer {
    struct stream stream;
    uint32_t space; /* of the pool which its port serves alone, or 0 */
    uint32_t cohort;
    bool needs_header; /* the PROXY header, of which `input` is then the start */
    bool needs_handshake;
    struct origin origin;
    struct login login;
    struct block *input; /* that has been read already, or NULL */
};

/* The client's address: that in the PROXY header, or else the socket's. */
static inline struct peer newcomer_peer(const struct newcomer *newcomer)
{
    const struct peer *named = &newcomer->origin.source;
    return named->kind == PEER_IP ? *named : peer_of(newcomer->stream.socket);
}

/* Counts a connection as closed, whether or not it was a client. */
void connection_note_closed(uint32_t space);

/* Takes over the stream and the input. */
struct client *client_open(struct newcomer newcomer);

/* For an upgrade: from now on it sends no request to a server. Its replies are still written. */
void client_hold(struct client *client);

/* In the next program: goes on from the requests and the input that it has been given. */
void client_resume(struct client *client);

/* Takes no more commands than have already arrived, and closes once those are answered. */
void client_drain(struct client *client);

/* Drains those whose port's pool is gone, so that they connect to whatever is there now. */
void clients_review_pools(void);

/* Closes at once and discards its replies. `cause` is for the debug log. */
void client_close(struct client *client, const char *cause);
