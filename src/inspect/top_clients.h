/*
 * A query for the clients that rank highest, among those of all workers. Each worker walks through
 * its own a slice at a time, between its other work.
 */
#pragma once

#include "auth/users.h"
#include "client/intake.h"
#include "net/peer.h"
#include "trace/hosts.h"

enum { TOP_CLIENTS_ROWS_MAX = 1000 };

/* How often to ask top_clients_is_due(). */
#define TOP_CLIENTS_POLL (2 * MILLISECOND)

enum top_clients_order { TOP_CLIENTS_BY_BYTES, TOP_CLIENTS_BY_RATE, TOP_CLIENTS_BY_BUFFERED };

struct top_clients_row {
    double rank;
    struct peer peer;
    int socket;
    uint32_t space;
    uint8_t protocol;
    bool tls;
    uint64_t login;
    uint64_t age;
    uint64_t requests;
    uint64_t bytes_in;
    uint64_t bytes_out;
    uint64_t buffered_bytes;
    double requests_per_second;
    double bytes_per_second;
};

struct top_clients_result {
    struct top_clients_row *rows; /* highest first, for the caller to free */
    size_t count;
    size_t total;       /* with the clients that have no row */
    bool complete;      /* every worker has taken part */
    struct hosts hosts; /* with the connections that have closed lately, of any scope */
};

/* Whose clients to list. Zeros stand for all. */
struct top_clients_scope {
    uint32_t space;     /* only those on this pool's own ports */
    struct peer host;   /* only those that match this, unless it is PEER_UNKNOWN */
    size_t login_count; /* only those with one of these logins */
    uint64_t logins[USERS_MAX];
};

struct top_clients;

/* Each worker, as it starts and ends. */
void top_clients_join(void);
void top_clients_leave(void);

/* The rest is for any thread. */

struct top_clients *top_clients_begin(enum top_clients_order order, size_t limit,
                                      const struct top_clients_scope *scope);

/* Whether every worker is done, or those that are not have been waited for long enough. */
bool top_clients_is_due(struct top_clients *query);

/* Frees the query, at any time, and returns what it has found. */
struct top_clients_result top_clients_end(struct top_clients *query);

/* NULL for a client that has sent nothing yet. */
const char *top_clients_protocol_name(const struct top_clients_row *row);
