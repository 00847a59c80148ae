/*
 * A list of the clients that rank highest, from all workers. Each walks its own a slice at a time,
 * between its other work.
 */
#pragma once

#include "auth/users.h"
#include "client/intake.h"
#include "net/peer.h"

enum { CENSUS_ROWS_MAX = 1000 };

/* How often to ask census_is_due(). */
#define CENSUS_POLL (2 * MILLISECOND)

enum census_order { CENSUS_BY_BYTES, CENSUS_BY_RATE, CENSUS_BY_BUFFERED };

struct census_row {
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

struct census_result {
    struct census_row *rows; /* highest first, for the caller to free */
    size_t count;
    size_t total;  /* with the clients that have no row */
    bool complete; /* every worker has taken part */
};

/* Whose clients to list. Zeros stand for all. */
struct census_scope {
    uint32_t space;     /* only those on this pool's own ports */
    size_t login_count; /* only those with one of these logins */
    uint64_t logins[USERS_MAX];
};

struct census;

/* Each worker, as it starts and ends. */
void census_join(void);
void census_leave(void);

/* The rest is for any thread. */

struct census *census_begin(enum census_order order, size_t limit,
                            const struct census_scope *scope);

/* Whether every worker is done, or those that are not have been waited for long enough. */
bool census_is_due(struct census *census);

/* Gives up the census, at any time. */
struct census_result census_end(struct census *census);

/* NULL for a client that has sent nothing yet. */
const char *census_protocol_name(const struct census_row *row);
