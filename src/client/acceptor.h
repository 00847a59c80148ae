/*
 * Accepts clients on the first worker, and gives each to the worker that has the fewest.
 *
 * A *cohort* is the clients that came in by one socket while it served one key space. A reload that
 * changes what the socket serves drains them by the cohort's id, which is never 0.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FIRST_WORKER = 0 };

/* A listening socket, the key space of the clients that come in by it, and how they speak. */
struct client_port {
    int socket;
    uint32_t space;
    bool tls;
    bool proxy_protocol;
};

/* Any thread. The descriptors that a proxy of this size needs besides its clients'. */
size_t acceptor_reserve(unsigned worker_count, size_t server_count);

/* Any thread. The count includes the connections that are on their way to a worker. */
size_t acceptor_client_count(void);
size_t acceptor_max_clients(void);

/* Any worker, after acceptor_halt(). The socket that a cohort came in by, or -1 if it has gone. */
int acceptor_socket_of(uint32_t cohort);

/* The rest is for the first worker. */

/*
 * Takes over these sockets, and from now on accepts from them alone. Any that it had besides is
 * closed, once whoever is waiting there has been accepted. One that serves other keys than before
 * has its clients drained, or it would show two values of one key. So has one that turns to TLS.
 */
void acceptor_listen(const struct client_port *ports, size_t count);

/*
 * Works out acceptor_max_clients() again, and drains the cohorts whose keys a snapshot has changed.
 */
void acceptor_review(void);

/* Closes the sockets, as acceptor_listen() does. */
void acceptor_stop(void);

/* For an upgrade. Accepts no more, and leaves the sockets and their backlogs. */
void acceptor_halt(void);

/*
 * Finds the cohort for a client of the earlier program, which came in by `earlier`. False if
 * acceptor_listen() would have drained it.
 */
bool acceptor_readmit(struct client_port earlier, uint32_t *cohort);

/* Counts one more connection for the worker that has the fewest, and returns that worker. */
unsigned acceptor_assign(void);
