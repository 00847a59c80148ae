/* One request, as the taps and the slow log keep it. It holds no value, and outlasts reloads. */
#pragma once

#include "net/peer.h"
#include "route/request.h"

enum { NO_VALUE = -1 };

struct trace_record {
    uint64_t at; /* when it ended */
    uint64_t duration;
    int64_t size;        /* of the value that it brought or fetched, or NO_VALUE */
    const char *command; /* this and the next are static words */
    const char *outcome;
    struct peer client;
    bool direct; /* if not, `server` is the key's owner, and others may have done the work */
    uint8_t key_length;
    char key[KEY_MAX];
    char pool[ADDRESS_TEXT_MAX]; /* this and the next may be empty */
    char server[ADDRESS_TEXT_MAX];
};

/* A request as it ends. All is borrowed. */
struct ended_request {
    const struct peer *client;
    const struct command *command;
    enum verb asked;               /* as the client put it; VERB_COUNT if that is not known */
    const struct request *request; /* if it was routed, and else NULL */
    const char *reply;             /* the proxy's own, if it was not */
};

void trace_record_describe(struct trace_record *record, const struct ended_request *ended);

/* The size of the value that a finished request brought or fetched, or NO_VALUE. */
int64_t trace_record_value_size(const struct request *request);
