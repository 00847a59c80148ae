/* Asks the hosts file and DNS for a name's records, through c-ares. It never blocks. */
#pragma once

#include <event2/event.h>

#include "net/address.h"

struct lookup;
struct resolver;

/* Reads `resolv_conf`, or the system's when that is NULL. */
struct resolver *resolver_open(struct event_base *base, const char *resolv_conf);

/* It is freed by a pass of the loop, once its lookups have ended. */
void resolver_release(struct resolver *resolver);

enum answer_kind {
    ANSWER_FAILED,
    ANSWER_FOUND,
    ANSWER_EMPTY, /* the name has no address of this family, or does not exist */
};

struct answer {
    enum answer_kind kind;
    const char *cause;          /* a static sentence, unless the kind is ANSWER_FOUND */
    struct endpoint *endpoints; /* sorted, without repeats */
    size_t count;
    struct address *targets; /* of SRV records, in lower case */
    size_t target_count;
};

/* Orders two IP endpoints, for qsort(). */
int endpoint_compare(const void *a, const void *b);

/* In place of an address family. */
enum { LOOKUP_SRV = AF_UNSPEC };

typedef void lookup_callback(const struct answer *answer, void *context);

/* `done` runs once, from the loop, and the lookup is gone after it. Borrows `address` till then. */
struct lookup *lookup_start(struct resolver *resolver, const struct address *address, int family,
                            lookup_callback *done, void *context);

/* `done` will not run. */
void lookup_cancel(struct lookup *lookup);
