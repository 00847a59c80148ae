#include "admin/admin.h"

#include <stdlib.h>

#include "admin/pending.h"
#include "admin/routes.h"

#define CLOSING "the admin port is closing"

struct admin *admin_start(struct event_base *base, int listener, const char *host,
                          const struct daemon_status *status, reload_function *reload)
{
    struct admin *admin = xmalloc(sizeof *admin);
    *admin = (struct admin){gate_open(base, listener, routes_serve, admin), status, reload,
                            xstrdup(host), NULL};
    return admin;
}

void admin_guard(struct admin *admin, SSL_CTX *tls, const char *token)
{
    gate_set_tls(admin->gate, tls);
    if (token && admin->token ? strcmp(token, admin->token) != 0 : token != admin->token)
        pending_end(admin->gate, PENDING_STREAM, "the admin token has changed");
    free(admin->token);
    admin->token = token ? xstrdup(token) : NULL;
}

void admin_close_listener(struct admin *admin)
{
    pending_end(admin->gate, PENDING_STREAM, CLOSING);
    gate_shut(admin->gate);
}

void admin_answer_waiting(void)
{
    pending_end(NULL, PENDING_ANSWER, CLOSING);
}

bool admin_is_idle(const struct admin *admin)
{
    return gate_is_empty(admin->gate);
}

void admin_stop(struct admin *admin)
{
    pending_end(admin->gate, PENDING_ANSWER | PENDING_STREAM, CLOSING);
    gate_free(admin->gate);
    free(admin->host);
    free(admin->token);
    free(admin);
}
