/* The last good list of servers from `discover = srv:NAME` or `discover = cluster:HOST:PORT`. */
#pragma once

#include "auth/access.h"
#include "config/discover.h"
#include "dns/cluster_reply.h"
#include "dns/name.h"

/* Runs from the loop when a refresh ends. */
typedef void server_list_callback(void *context, bool changed);

/* Others may read the first five. */
struct server_list {
    struct discover source;
    struct listed_server *servers; /* sorted, without repeats */
    size_t count;
    uint64_t version;       /* of a cluster's configuration */
    uint64_t current_as_of; /* when the last refresh without a failure began, or 0 */

    enum { LIST_IDLE, LIST_RESOLVING, LIST_ASKING, LIST_REPORTING } step;
    uint64_t refresh_began;
    bool changed;
    char *logged_cause; /* or NULL */
    struct event *timer;
    server_list_callback *refreshed;
    void *context;

    struct lookup *lookup; /* of SRV records, or NULL */

    struct name host; /* of a cluster's endpoint */
    size_t failures;  /* chooses among its addresses */
    struct access *access;
    struct line_client *client;
    struct cluster_reply reply;
    uint64_t older_since; /* when its versions fell below `version`, or 0 */
};

struct server_list *server_list_new(struct event_base *base, const struct discover *source,
                                    server_list_callback *refreshed, void *context);
void server_list_free(struct server_list *list);

/* The TLS settings and the login for a cluster's endpoint. Retains `access`. */
void server_list_set_access(struct server_list *list, struct access *access);

/* Gives up any refresh that is under way. It never blocks. */
void server_list_refresh(struct server_list *list, struct resolver *resolver);

static inline bool server_list_is_refreshing(const struct server_list *list)
{
    return list->step != LIST_IDLE;
}

/* Appends a server that an earlier program had. */
void server_list_inherit(struct server_list *list, uint64_t version,
                         const struct listed_server *server);
