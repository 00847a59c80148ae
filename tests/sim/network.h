/* Connections that carry bytes in order, after a delay, and in pieces of any size. */
#pragma once

#include "arena.h"
#include "scheduler.h"

/* One end of a connection. */
struct end {
    struct end *peer;
    void (*on_news)(void *owner); /* something has arrived; may be NULL */
    void *owner;

    struct bytes input; /* what the peer has written, and this end has not consumed */
    size_t arrived;     /* of that; the rest is on its way */
    bool peer_finished; /* writing */
    bool at_end;        /* that news has arrived too */
    bool established;
    bool closed;
    int error; /* that has ended the connection, or 0 */

    uint64_t held_until; /* nothing arrives before this */
    struct alarm delivery;
};

/* Picks how fast the network is. */
void network_start(void);

/* Returns one end of a new connection, which is established after a delay. */
struct end *network_connect(void);

void end_write(struct end *end, const void *data, size_t length);
void end_consume(struct end *end, size_t length);
void end_finish_writing(struct end *end);

/* What it wrote is lost unless it has arrived. The peer gets `error`, or an orderly end for 0. */
void end_close(struct end *end, int error);

/* Delays all that travels in either direction. */
void end_hold(struct end *end, uint64_t until);

/* Delays what it writes, unless that is held up already. */
void end_hold_output(struct end *end, uint64_t until);
