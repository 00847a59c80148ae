/*
 * The questions that a link asks on each connection, before the calls that need the answers:
 *
 * - whether the server reads meta commands as memcached does from 1.6.10 on. An older one runs the
 *   data block of `ms` as commands. Each connection asks, so a restart cannot go unnoticed.
 * - what time the server has, since it is the one that judges an expiry date.
 *
 * Each question is a script: a few commands and then `version`, whose reply ends the answer.
 *
 * twemproxy hangs up on both, and so does a balancer whose server is away. A server counts as one
 * without meta commands if it hangs up again just after it has answered a bare `version`.
 */
#pragma once

#include "backend/call.h"
#include "base/clock.h"
#include "server/server.h"

enum dialect {
    DIALECT_UNKNOWN,
    DIALECT_CLASSIC,
    DIALECT_EARLY_META, /* `md` with a token never deletes, so no copy could be undone */
    DIALECT_META,
};

enum question { QUESTION_NONE, QUESTION_DIALECT, QUESTION_CLOCK, QUESTION_VERSION };

/* Zero all but the server for each new connection. */
struct handshake {
    struct server *server;
    unsigned endpoint_version; /* that the connection goes to */
    bool is_asking;            /* nothing may be sent until the answer has come */
    unsigned hangups;          /* on such questions, by the connections just before this one */
    bool has_answered;
    enum dialect dialect;
    uint64_t dialect_ends_at; /* if it was concluded from hang-ups; else 0 */
    struct server_time time;
    uint64_t time_read_at; /* or 0 */
};

enum { SCRATCH_KEY_SIZE = 40 };

/* Writes a random key, which no client or other proxy uses. */
void handshake_make_key(char key[SCRATCH_KEY_SIZE], const char *prefix);

/* QUESTION_NONE when the calls may be sent. */
enum question handshake_next_question(const struct handshake *handshake, bool needs_dialect,
                                      bool needs_clock);

/* The script to send next. It frees itself, and notes the answer in `handshake`. */
struct call *handshake_ask(struct handshake *handshake, enum question question, uint32_t timeout);

/*
 * Call it when the server hangs up. Whether to connect again and go on, instead of failing calls.
 */
bool handshake_survives_hangup(const struct handshake *handshake);

/* The server's time now. Valid only once QUESTION_CLOCK has been answered. */
static inline struct server_time handshake_time(const struct handshake *handshake)
{
    struct server_time time = handshake->time;
    time.now += (int64_t)((clock_now() - handshake->time_read_at) / SECOND);
    return time;
}
