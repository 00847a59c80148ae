/*
 * Where a worker's new connections wait until they are clients:
 *
 *   accepted -> TLS handshake, on a TLS port -> login, with `auth_file` -> client_open()
 *
 * Both together have ten seconds. Handshakes cost far more than requests, so they queue. In each
 * pass of the loop they get about as long as the clients had. Only so many are under way at once.
 */
#pragma once

#include "auth/users.h"
#include "client/client.h"
#include "client/login.h"

/* All of these act on the calling worker's pre-auth. */

/* on_closed() runs for each connection that ends here. */
void preauth_start(unsigned worker_count, void (*on_closed)(void));
void preauth_stop(void);

/*
 * What connections need from now on. Takes over both references, and either may be NULL. Closes the
 * clients whose login `users` lacks, and those who wait here if logins or certificates are dropped.
 */
void preauth_guard(SSL_CTX *tls, struct users *users);

/* For a connection that has just been accepted. */
void preauth_enter(struct newcomer newcomer, bool tls);

/* Call it a few times a second. */
void preauth_tick(void);

/* Closes every connection that is waiting, or those that came by one entrance. */
void preauth_clear(void);
void preauth_evict(uint32_t entrance);

/* The rest is for an upgrade. */

/* From now on no handshake begins, so those connections can pass to the next program. */
void preauth_hold_handshakes(void);
bool preauth_has_sessions(void);

/* A connection that waits here, between two programs. */
struct absentee {
    struct newcomer newcomer;
    struct login login;
    bool tls; /* its handshake has yet to begin */
    bool owes_login;
    bool owes_certificate;
};

/* Closes those that have a TLS session. `take` gets each of the others, with its input. */
void preauth_vacate(void (*take)(struct absentee absentee, void *context), void *context);

/* Takes one back. Closes it unless it is welcome, or where preauth_guard() would have. */
void preauth_resume(struct absentee absentee, bool welcome);

/* Whether a client with this login may stay. */
bool preauth_accepts(uint64_t login);
