/*
 * What one connection asks its server on its own account, ahead of the calls that depend on it:
 *
 * - whether the server reads meta commands as memcached does from 1.6.10 on. An older one runs the
 *   data block of `ms` as commands. Each connection asks, so a restart cannot go unnoticed.
 * - a fresh CAS token, while the server has watermarks. It settles those that are pending, and
 * shows a restart.
 *
 * Each question is a script: a few commands and then `version`, whose reply ends the answer.
 */
#pragma once

#include "backend/call.h"
#include "cluster/server.h"

enum dialect { DIALECT_UNKNOWN, DIALECT_ASKED, DIALECT_CLASSIC, DIALECT_META };

/* Zero all but the server for each new connection. */
struct handshake {
    struct server *server;
    unsigned endpoint_version; /* that the connection goes to */
    enum dialect dialect;
    uint64_t serial; /* of the server's ledger, when a token was last asked for */
};

/* The script to send next. It frees itself, and notes the answer in `handshake`. */
struct call *handshake_ask_dialect(struct handshake *handshake, uint32_t timeout);

/* Likewise, or NULL if the server has no watermark after all. */
struct call *handshake_ask_token(struct handshake *handshake, uint32_t timeout);

static inline bool handshake_lacks_token(const struct handshake *handshake)
{
    return handshake->serial != handshake->server->ledger->serial;
}

/* Any thread. Call it when a client chooses an item's token, which no watermark can judge. */
void handshakes_note_chosen_token(void);
