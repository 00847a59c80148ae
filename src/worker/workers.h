/*
 * The threads that serve: the workers, which have the clients, and after them the janitor, which
 * does the background work of map/. base/loop.h has the ways to send them work.
 */
#pragma once

#include "client/acceptor.h"
#include "placement/snapshot.h"

/*
 * Starts `count` workers and the janitor, which inherit the caller's signal mask.
 * servers_set_lane_count(count + 1) must have come before `first` was made. Logs the cause and
 * returns false if a thread cannot be had. Only exec() or _exit() may follow that.
 */
bool workers_start(unsigned count, const struct snapshot *first);

/* Waits until one thread, or each in turn, has run all that it was sent so far. */
void workers_await(unsigned thread);
void workers_await_all(void);

/*
 * Has the first worker do acceptor_listen(), and borrows the arguments until it has. Each worker
 * does preauth_guard() before it takes on any later connection. Not after workers_drain().
 */
void workers_listen(const struct client_port *ports, size_t count, SSL_CTX *tls,
                    struct users *users);

/* Returns at once. New requests use `snapshot` as soon as each worker gets to it. */
void workers_publish(const struct snapshot *snapshot);

/* Every thread has gone round its loop since this instant. An idle one does, 4 times a second. */
uint64_t workers_oldest_tick(void);

/* Closes the listeners, and each client once it is owed nothing. Returns at once. */
void workers_drain(void);
bool workers_drained(void);

/* Drops whatever is left and joins the threads. */
void workers_stop(void);

/* Stops accepting, and has each thread leave its loop and call `last`. Returns at once. */
void workers_halt(void (*last)(void));

/* The rest is for those threads themselves. */

bool worker_is_janitor(void);

/* Ends this thread's periodic work. */
void worker_stop_ticking(void);

/* Lets go of the snapshot, and runs the loop until no request or job holds one. */
void worker_release_views(void);
