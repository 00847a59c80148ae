#include "admin/admin.h"

#include <stdlib.h>

#include "admin/pending.h"
#include "admin/routes.h"

#define CLOSING "the admin port is closing"

struct admin {
    struct evhttp *http;
    struct admin_port port;
};

static void on_request(struct evhttp_request *request, void *port)
{
    routes_serve(request, port);
}

struct admin *admin_start(struct event_base *base, int listener, const char *host,
                          const struct daemon_status *status, reload_function *reload)
{
    struct admin *admin = xmalloc(sizeof *admin);
    admin->http = allocated(evhttp_new(base));
    admin->port = (struct admin_port){gate_open(base, admin->http, listener), status, reload,
                                      xstrdup(host), NULL};
    /* CONNECT is left to evhttp to refuse: it would keep that connection open after the reply. */
    evhttp_set_allowed_methods(admin->http, UINT16_MAX & ~EVHTTP_REQ_CONNECT);
    evhttp_set_gencb(admin->http, on_request, &admin->port);
    return admin;
}

void admin_guard(struct admin *admin, SSL_CTX *tls, const char *token)
{
    struct admin_port *port = &admin->port;
    gate_set_tls(port->gate, tls);
    if (token && port->token ? strcmp(token, port->token) != 0 : token != port->token)
        pending_end(port->gate, PENDING_STREAM, "the admin token has changed");
    free(port->token);
    port->token = token ? xstrdup(token) : NULL;
}

void admin_close_listener(struct admin *admin)
{
    pending_end(admin->port.gate, PENDING_STREAM, CLOSING);
    gate_shut(admin->port.gate, admin->http);
}

void admin_answer_waiting(void)
{
    pending_end(NULL, PENDING_ANSWER, CLOSING);
}

bool admin_is_idle(const struct admin *admin)
{
    return gate_is_empty(admin->port.gate);
}

void admin_stop(struct admin *admin)
{
    pending_end(admin->port.gate, PENDING_ANSWER | PENDING_STREAM, CLOSING);
    evhttp_free(admin->http);
    gate_free(admin->port.gate);
    free(admin->port.host);
    free(admin->port.token);
    free(admin);
}
