/*
 * Where a worker's new connections wait until they are clients:
 *
 *   accepted -> PROXY header -> TLS handshake -> login -> client_open()
 *
 * Each step is only where its setting asks for it. All together have ten seconds. Handshakes cost
 * far more than requests, so they queue. In each pass of the loop they get about as long as the
 * clients had. Only so many are under way at once.
 */
#pragma once

#include "auth/users.h"
#include "client/client.h"
#include "client/login.h"

enum { EVERY_COHORT = 0 };

/* All of these act on the calling worker's connections. */

void preauth_start(void);
void preauth_stop(void);

/*
 * What connections need from now on. Takes over both references, and either may be NULL. Closes the
 * clients whose login `users` lacks, and those who wait here if logins or certificates are dropped.
 */
void preauth_guard(SSL_CTX *tls, struct users *users);

/* Takes over a connection that has just been accepted. */
void preauth_enter(struct newcomer newcomer);

/* Closes the connections whose time is up. Call it a few times a second. */
void preauth_tick(void);

/* Closes the waiting connections of one cohort (see acceptor.h), or of EVERY_COHORT. */
void preauth_close(uint32_t cohort);

/* The rest is for an upgrade. */

/* From now on no handshake begins, so those connections can pass to the next program. */
void preauth_hold_handshakes(void);

/* Whether any waiting connection has begun its handshake. */
bool preauth_has_sessions(void);

/* Closes those, and hands the oldest of the others to the caller. False if none is left. */
bool preauth_take(struct newcomer *newcomer);

/* What a connection has to show before it is a client. */
struct guards {
    bool login;
    bool certificate;
};

struct guards preauth_guards(void);

/* Takes back a connection that was waiting under `before`. Closes it where a reload would have. */
void preauth_resume(struct newcomer newcomer, struct guards before, bool may_stay);

/* Whether a client with this login may stay. */
bool preauth_accepts(uint64_t login);
