/* The HTTP port. It runs on the main thread's event loop. */
#pragma once

#include <event2/event.h>

#include "admin/daemon_status.h"

struct admin;

/*
 * Takes over `listener`, a non-blocking listening socket. `status` must outlive the port, and have
 * the first snapshot already. `host` is that of the `admin` line.
 */
struct admin *admin_start(struct event_base *base, int listener, const char *host,
                          const struct daemon_status *status, reload_function *reload);

/*
 * What new connections and requests need from now on. Either may be NULL; neither is borrowed.
 * `token` is as for guard_admit().
 */
void admin_guard(struct admin *admin, SSL_CTX *tls, const char *token);

/* Closes the port at any time. Requests that still wait for their answer are cut off. */
void admin_stop(struct admin *admin);

/* Takes no more connections. Those that it has are served until admin_stop(). */
void admin_close_listener(struct admin *admin);

/* Answers every request that waits at any port, with what is known by now. */
void admin_answer_waiting(void);

/* Whether it has no connection. */
bool admin_is_idle(const struct admin *admin);
