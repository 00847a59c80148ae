/* One question to the hosts file and DNS: a name's addresses of one family. Never blocks. */
#pragma once

#include <event2/event.h>

#include "net/address.h"

/* evdns drops the addresses past this many without saying so. */
enum { ANSWER_MAX = 32 };

enum answer_kind {
    ANSWER_FAILED,
    ANSWER_FOUND,
    ANSWER_EMPTY,     /* the name has no address of this family */
    ANSWER_TRUNCATED, /* it has more addresses than an answer holds */
    ANSWER_NO_NAME,   /* for a name that needs a search domain, this may hide the two above */
};

struct answer {
    enum answer_kind kind;
    const char *cause; /* a static sentence, unless the kind is ANSWER_FOUND */
    size_t count;
    struct endpoint endpoints[ANSWER_MAX]; /* sorted, without repeats */
};

/* Orders two IP endpoints, for qsort(). */
int endpoint_compare(const void *a, const void *b);

struct resolver;
struct lookup;

/* Reads the hosts file and `resolv_conf`, or the system's when that is NULL. */
struct resolver *resolver_open(struct event_base *base, const char *resolv_conf);

/* The resolver lives on until its last lookup has ended. */
void resolver_release(struct resolver *resolver);

typedef void lookup_callback(const struct answer *answer, void *context);

/* `done` runs once, from the loop, and the lookup is gone after it. */
struct lookup *lookup_start(struct resolver *resolver, const struct address *address, int family,
                            lookup_callback *done, void *context);

/* `done` will not run. The loop's next pass frees the lookup. */
void lookup_cancel(struct lookup *lookup);
