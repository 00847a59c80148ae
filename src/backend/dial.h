/*
 * The one way to open a connection to a server. Without TLS or a login it only connects. Otherwise:
 *
 *   connect -> TLS handshake -> `version` -> VERSION ------------------------------> ready
 *                                        `-> CLIENT_ERROR -> the login -> STORED --> ready
 *
 * `version` comes first because a login looks like a `set`, which a server that asks for none would
 * store. Its reply also shows that the server has taken the proxy's certificate.
 */
#pragma once

#include "net/stream.h"
#include "server/server.h"

#define DIAL_UNAUTHENTICATED "CLIENT_ERROR unauthenticated"
#define DIAL_NEEDS_LOGIN \
    "it says \"" DIAL_UNAUTHENTICATED "\", so it asks for a login: set auth_file in its pool"

struct dial;

struct dialled {
    struct stream stream;      /* closed if it is not to be used yet, or at all */
    struct dial *dial;         /* while it is under way, or NULL */
    unsigned endpoint_version; /* 0 if the server's name has not resolved */
};

/* Owns `stream`, which is closed if there is a `cause` of failure. The dial is freed afterwards. */
typedef void dial_callback(void *context, struct stream stream, const char *cause);

/*
 * Gives a stream to use at once, or a dial that ends later with done(). With neither, errno says
 * why, unless the name has not resolved. It has no timeout of its own. No pointer to `server` is
 * kept.
 */
struct dialled dial_start(struct server *server, struct event_base *base, dial_callback *done,
                          void *context);

/* Something that speaks like a server, and is in no pool. */
struct dial_target {
    const struct endpoint *endpoint;
    struct access *access;
    const char *host; /* for its certificate */
};

/* As dial_start(). It keeps none of the pointers. */
struct dialled dial_start_at(const struct dial_target *target, struct event_base *base,
                             dial_callback *done, void *context);

/* What to report if the caller's timeout ends now. */
const char *dial_describe_delay(const struct dial *dial);

/* Unless `*dial` is NULL, ends it without its done(), and sets it to NULL. */
void dial_cancel(struct dial **dial);
