/* The worker threads and the janitor, as the main thread sees them. */
#pragma once

#include "placement/snapshot.h"
#include "protocol/codec.h"
#include "client/acceptor.h"

/*
 * Starts `count` workers and the janitor, which take over the listening sockets and inherit the
 * caller's signal mask. servers_set_lane_count(count + 1) must have come before `first` was made.
 * Logs the cause and returns false if a thread cannot be had. Only exec() or _exit() may follow
 * that.
 */
bool workers_start(unsigned count, const int *listeners, size_t listener_count,
                   const struct snapshot *first);

/* Waits until every thread has started, and has run the tasks that it was sent so far. */
void workers_await(void);

/*
 * Has the first worker do acceptor_listen(), and waits until it has. Not after workers_drain().
 * Each worker does preauth_guard() before it takes on any later connection.
 */
void workers_listen(const struct entrance *entrances, size_t count, SSL_CTX *tls,
                    struct users *users);

/* Returns at once. New requests use `snapshot` as soon as each worker gets to it. */
void workers_publish(const struct snapshot *snapshot);

/* Snapshots of earlier generations than this are out of use, and may be freed. */
uint64_t workers_oldest_generation(void);

/* Every thread has gone round its loop since this instant. An idle one does, 4 times a second. */
uint64_t workers_oldest_tick(void);

/* Closes the listeners, and each client once it is owed nothing. Returns at once. */
void workers_drain(void);
bool workers_drained(void);

/* Drops whatever is left and joins the threads. */
void workers_stop(void);

/* An upgrade ends them instead, in the steps of upgrade/client_handoff.h. The first returns at once.
 */
void workers_prepare_departure(void);
bool workers_are_prepared(void);
void workers_depart(struct encoder *connections, size_t (*free_memory)(void));

/* After workers_listen(): has the first worker do client_handoff_arrive(), and waits for all. */
size_t workers_receive(struct span connections, int (*renumber)(int listener));
