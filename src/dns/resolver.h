/* A c-ares channel on the main thread's loop, set up from a resolv.conf file. */
#pragma once

#define CARES_NO_DEPRECATED /* what replaces these calls is missing from Debian 12 */
#include <ares.h>
#include <event2/event.h>
#include <sys/queue.h>

struct resolver {
    ares_channel channel; /* its ares_getaddrinfo() reads only the hosts file; may be NULL */
    const char *fault;    /* why no nameserver may be asked, or NULL */
    unsigned references;
    unsigned lookups_started;
    struct event_base *base;
    struct event *timer;
    LIST_HEAD(, resolver_socket) sockets;
};

/* Reads `resolv_conf`, or the system's when that is NULL. The caller holds one reference. */
struct resolver *resolver_open(struct event_base *base, const char *resolv_conf);

/* After the last reference, the loop's next pass ends all queries and frees the resolver. */
void resolver_release(struct resolver *resolver);

/* To be called after a query is sent, so that it can time out. */
void resolver_schedule(struct resolver *resolver);
