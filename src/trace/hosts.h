/* Clients' traffic by host, in a table of fixed size that keeps the busiest. */
#pragma once

#include "net/peer.h"
#include "trace/meter.h"

enum { HOSTS_MAX = 256 };

struct host {
    struct peer peer; /* without a port; PEER_UNKNOWN in a free slot */
    unsigned open;    /* connections */
    double closed_per_second;
    double requests_per_second;
    double bytes_per_second;
    double busiest; /* the most bytes a second of one open connection */
};

/* Starts zeroed. */
struct hosts {
    struct host slots[HOSTS_MAX];
};

/* Adds to the host's entry, whatever the port. Without room, the quietest one nearby is dropped. */
void hosts_add(struct hosts *hosts, struct host part);

/* The rest is about the connections that the calling worker has closed. Their rates fade. */

void hosts_note_closed(const struct peer *peer, const struct meter *meter);
void hosts_add_closed(struct hosts *hosts);
