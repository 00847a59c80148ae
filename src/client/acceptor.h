/* Accepts clients on the first worker, and gives each to the worker that has the fewest. */
#pragma once

#include <stddef.h>

#include "base/loop.h"

/* A listening socket, the key space of the clients that come in by it, and how they speak. */
struct entrance {
    int socket;
    uint32_t space;
    bool tls;
};

/* Main thread. */
void acceptor_init(struct loop *const *loops, unsigned worker_count);

/* First worker. Stopping closes every listener, as acceptor_listen() does. */
void acceptor_start(void);
void acceptor_stop(void);

/*
 * First worker. Takes over these sockets, and from now on accepts from them alone. Any that it had
 * besides is closed, once whoever is waiting there has been accepted. One that serves other keys
 * than before has its clients drained, or it would show two values of one key. So has one that
 * turns to TLS.
 */
void acceptor_listen(const struct entrance *entrances, size_t count);

/* First worker. Drains those too, after a new snapshot: it can part two spaces that were alike. */
void acceptor_review_clients(void);

/* Any thread. The descriptors that a proxy of this size needs besides its clients'. */
size_t acceptor_reserve(unsigned worker_count, size_t server_count);

/* First worker. Works out again how many clients there is room for. */
void acceptor_review_limit(void);

/* First worker, for an upgrade. Accepts no more, and leaves the listeners and their backlogs. */
void acceptor_halt(void);

/* Any worker, after that. The listener of the clients with this id, or -1 if it has gone. */
int acceptor_socket_of(uint32_t entrance);

/*
 * First worker. Finds the id for a client of the earlier program, which came in as `earlier` says.
 * False if acceptor_listen() would have drained it.
 */
bool acceptor_readmit(struct entrance earlier, uint32_t *entrance);

/* First worker. Counts one more client for the worker that has the fewest, and returns that. */
struct loop *acceptor_assign(void);

/* Any worker, when one of its clients has closed. */
void acceptor_client_closed(void);

/* Any thread. Counts the clients that are on their way to a worker too. */
size_t acceptor_client_count(void);
