/* Turns one client's bytes into requests, no faster than the client's limits allow. */
#pragma once

#include "client/limiter.h"
#include "net/inflow.h"
#include "net/peer.h"

enum intake_state {
    INTAKE_LINE,    /* before a line, or a binary packet */
    INTAKE_KEYS,    /* partway through a retrieval's line, all of which has arrived */
    INTAKE_VALUE,   /* filling the newest request's data block */
    INTAKE_STALLED, /* the newest request waits for an earlier one, or for memory */
    INTAKE_ENDED,   /* takes nothing more */
};

/* A client's first byte decides. */
enum protocol { PROTOCOL_UNKNOWN, PROTOCOL_TEXT, PROTOCOL_BINARY };

/*
 * The state of one client's parser. Only intake.c writes it, but client_drain() sets `allowance`.
 */
struct intake {
    struct throttle throttle;
    enum intake_state state;
    bool paused; /* by a limit, rather than for want of input */
    uint8_t protocol;
    uint8_t verb; /* of the retrieval, or that the latest packet asked for */
    int32_t exptime;
    struct inflow value; /* the newest request's data block */
    size_t remaining;    /* bytes of keys */
    size_t to_swallow;   /* bytes of a refused command's data block */
    size_t line_end;     /* bytes between the last key and the next line */
    size_t searched;     /* bytes of an unfinished line known to hold no LF */
    size_t allowance;    /* a command must start within this many bytes; SIZE_MAX unless draining */
    const char *end_cause; /* if a command has ended it */
    struct peer peer;
    int socket; /* only to tell the client where it has connected to; client_open() sets it */
    struct peer destination; /* likewise; PEER_UNKNOWN unless a PROXY header has named it */
    struct limiter *limiter; /* NULL until it first meets rules; the client frees it */
    struct task *resume;     /* feeds it again */
};

/* `on_finished` is the sequence's: see route/request.h. */
void intake_init(struct intake *intake, struct peer peer, uint32_t space,
                 void (*on_finished)(struct request *request));

/* Parses and routes what it can of `input`, and returns how many bytes that was. */
size_t intake_feed(struct intake *intake, struct span input);

/* Call after inflow_read() has put `length` bytes into `value`. */
void intake_note_filled(struct intake *intake, size_t length);

/* Ends the intake, and drops a request that is not yet on its way. */
void intake_end(struct intake *intake);
