/* One DNS name, and the last good addresses that it had. */
#pragma once

#include "dns/resolver.h"

enum { FAMILY_COUNT = 2 };

struct name;

/* Runs when a refresh ends, and earlier too if one family has changed and the other is slow. */
typedef void name_callback(struct name *name, bool changed);

struct name_family {
    struct name *name;
    struct lookup *lookup; /* or NULL */
    enum answer_kind kind; /* of this refresh */
    const char *cause;     /* of this refresh */
    size_t count;          /* of its last good addresses */
};

/* Others may read `address`, `endpoints`, `count` and `current_as_of`. */
struct name {
    struct address address;
    struct endpoint *endpoints; /* IPv4 first; the order of the answers has no effect */
    size_t count;
    struct name_family families[FAMILY_COUNT];
    uint64_t refresh_began;
    uint64_t current_as_of; /* when the last refresh without a failure began, or 0 */
    bool changed;
    const char *logged_cause; /* or NULL */
    struct event *patience;
    name_callback *refreshed;
};

void name_init(struct name *name, struct event_base *base, const struct address *address,
               name_callback *refreshed);
void name_destroy(struct name *name);

/* Asks for both families, giving up any refresh that is under way. */
void name_refresh(struct name *name, struct resolver *resolver);
bool name_is_refreshing(const struct name *name);

/* Gives it addresses from another source than DNS, IPv4 first. Gives up any refresh. */
void name_assign(struct name *name, const struct endpoint *endpoints, size_t count);
