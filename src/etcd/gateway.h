/* The messages of etcd's v3 JSON gateway. */
#pragma once

#include <jansson.h>

#include "etcd/etcd_types.h"

enum gateway_method {
    GATEWAY_LOGIN,
    GATEWAY_RANGE,
    GATEWAY_TXN,
    GATEWAY_GRANT,
    GATEWAY_KEEP_ALIVE,
    GATEWAY_REVOKE,
    GATEWAY_WATCH,
};

const char *gateway_path(enum gateway_method method);

/* Each gives a new reference to a request's body. The first has one field. */
json_t *gateway_number(const char *name, int64_t number);
json_t *gateway_range(const char *prefix);
json_t *gateway_txn(const struct etcd_write *write);
json_t *gateway_watch(const char *prefix, int64_t from_revision);

enum gateway_outcome {
    GATEWAY_DONE,
    GATEWAY_REFUSED,      /* any endpoint would say the same */
    GATEWAY_UNAVAILABLE,  /* another endpoint may do better */
    GATEWAY_NEEDS_LOGIN,  /* refused, maybe for want of a fresh token */
    GATEWAY_HAS_NO_LOGIN, /* authentication is off */
};

struct gateway_message {
    enum gateway_outcome outcome;
    char *cause;             /* unless it is done; may quote whatever the server sent */
    struct etcd_reply reply; /* without `error` */
    char *token;             /* login: printable ASCII */
    bool created;            /* watch: the first message */
};

/* Reads a reply, or one line of a watch, whatever it holds. Free the result. */
struct gateway_message gateway_read(enum gateway_method method, long status, const char *body,
                                    size_t length);
void gateway_message_free(struct gateway_message *message);
