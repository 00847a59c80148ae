/* Accepts clients on the first worker, and gives each to the worker that has the fewest. */
#pragma once

#include <stddef.h>

#include "base/loop.h"

/* Main thread. Takes over the sockets. */
void acceptor_init(const int *listeners, size_t listener_count, struct loop *const *loops,
                   unsigned worker_count);

/* First worker. Stopping accepts whoever is waiting already, then closes the listeners. */
void acceptor_start(void);
void acceptor_stop(void);

/* First worker. Works out again how many clients there is room for. */
void acceptor_review_limit(void);

/* Any worker, when one of its clients has closed. */
void acceptor_client_closed(void);

/* Any thread. Counts the clients that are on their way to a worker too. */
size_t acceptor_client_count(void);
