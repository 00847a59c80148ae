#include "admin/gate.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/listener.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "base/log.h"
#include "net/socket.h"

enum { HEADERS_MAX = 16 * 1024, BODY_MAX = 4 * 1024, INPUT_MAX = 2 * (HEADERS_MAX + BODY_MAX) };

static const struct timeval visit_time = {.tv_sec = 10};
static const struct timeval accept_pause = {.tv_usec = 100000};

/* One HTTP connection. */
struct visitor {
    struct gate *gate;
    struct bufferevent *stream;
    struct evhttp_connection *connection; /* NULL until visitor_admit() */
    struct event *timer;
    size_t bytes_read;
    bool held;
    char name[PEER_NAME_SIZE];
    TAILQ_ENTRY(visitor) order;
};

struct gate {
    struct evhttp *http;
    struct evconnlistener *listener;
    struct evhttp_bound_socket *bound;
    struct event *resume;
    SSL_CTX *tls;                   /* or NULL */
    TAILQ_HEAD(, visitor) visitors; /* oldest first */
    unsigned admitted;
    LIST_ENTRY(gate) all;
};

/* evhttp keeps the listener's context for itself, so an accept error has to look its gate up. */
static LIST_HEAD(, gate) gates = LIST_HEAD_INITIALIZER(gates);

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    (void)input;
    struct visitor *visitor = context;
    visitor->bytes_read += change->n_added;
    if (visitor->bytes_read > INPUT_MAX)
        event_active(visitor->timer, EV_TIMEOUT, 0);
}

static void visitor_free(struct visitor *visitor)
{
    TAILQ_REMOVE(&visitor->gate->visitors, visitor, order);
    evbuffer_remove_cb(bufferevent_get_input(visitor->stream), on_input, visitor);
    bufferevent_decref(visitor->stream);
    event_free(visitor->timer);
    free(visitor);
}

/* libevent neither says why a handshake has failed, nor sends close_notify. */
static void end_tls(struct visitor *visitor, SSL *ssl)
{
    const char *cause = NULL;
    for (unsigned long error; (error = bufferevent_get_openssl_error(visitor->stream));)
        if (ERR_GET_LIB(error) == ERR_LIB_SSL)
            cause = ERR_reason_error_string(error);
    if (cause)
        log_limited("the admin port closes %s, whose TLS fails: %s", visitor->name, cause);
    else if (SSL_is_init_finished(ssl))
        SSL_shutdown(ssl);
    ERR_clear_error();
}

static void on_close(struct evhttp_connection *connection, void *context)
{
    (void)connection;
    struct visitor *visitor = context;
    SSL *ssl = bufferevent_openssl_get_ssl(visitor->stream);
    if (ssl)
        end_tls(visitor, ssl);
    visitor->gate->admitted--;
    visitor_free(visitor);
}

static void visitor_dismiss(struct visitor *visitor)
{
    struct evhttp_connection *connection = visitor->connection;
    evhttp_connection_set_closecb(connection, NULL, NULL);
    on_close(connection, visitor);
    evhttp_connection_free(connection);
}

/* Closes the oldest connection, so that idle ones cannot lock a health check out. */
static void dismiss_oldest(struct gate *gate)
{
    struct visitor *visitor = TAILQ_FIRST(&gate->visitors);
    while (visitor->held || !visitor->connection)
        visitor = TAILQ_NEXT(visitor, order);
    visitor_dismiss(visitor);
}

/*
 * libevent 2.1 has no callback for a new HTTP connection. It does make the connection the context
 * of the stream's callbacks, so it is read from there.
 */
static void visitor_admit(struct visitor *visitor)
{
    void *connection = NULL;
    bufferevent_getcb(visitor->stream, NULL, NULL, NULL, &connection);
    if (!connection) {
        visitor_free(visitor);
        return;
    }
    visitor->connection = connection;
    socket_name_peer(bufferevent_getfd(visitor->stream), visitor->name);
    evhttp_connection_set_closecb(connection, on_close, visitor);
    evtimer_add(visitor->timer, &visit_time);
    if (++visitor->gate->admitted > GATE_CONNECTIONS_MAX)
        dismiss_oldest(visitor->gate);
}

static void on_timer(evutil_socket_t unused, short events, void *context)
{
    (void)unused, (void)events;
    struct visitor *visitor = context;
    struct evbuffer *input = bufferevent_get_input(visitor->stream);
    if (!visitor->connection)
        visitor_admit(visitor);
    else if (visitor->held) /* it may be for long, and its one request has been read */
        evbuffer_drain(input, evbuffer_get_length(input));
    else
        visitor_dismiss(visitor);
}

/*
 * The stream must close the socket itself. Otherwise evhttp closes it, a worker opens another with
 * the same number, and libevent then tries to stop watching that one.
 */
static struct bufferevent *stream_new(struct event_base *base, SSL_CTX *tls)
{
    return tls ? bufferevent_openssl_socket_new(base, -1, allocated(SSL_new(tls)),
                                                BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE)
               : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *on_accept(struct event_base *base, void *context)
{
    struct visitor *visitor = xcalloc(1, sizeof *visitor);
    visitor->gate = context;
    visitor->stream = allocated(stream_new(base, visitor->gate->tls));
    bufferevent_incref(visitor->stream);
    allocated(evbuffer_add_cb(bufferevent_get_input(visitor->stream), on_input, visitor));
    TAILQ_INSERT_TAIL(&visitor->gate->visitors, visitor, order);

    /* Fires once evhttp has made the connection, and before the loop reads from it. */
    visitor->timer = allocated(evtimer_new(base, on_timer, visitor));
    event_active(visitor->timer, EV_TIMEOUT, 0);
    return visitor->stream;
}

/* Out of descriptors, the listener stays readable, and the loop would spin on it. */
static void on_accept_error(struct evconnlistener *listener, void *http)
{
    (void)http;
    log_limited("the admin port cannot accept: %s", strerror(errno));
    struct gate *gate = LIST_FIRST(&gates);
    while (gate->listener != listener)
        gate = LIST_NEXT(gate, all);
    evconnlistener_disable(listener);
    evtimer_add(gate->resume, &accept_pause);
}

static void on_resume(evutil_socket_t unused, short events, void *listener)
{
    (void)unused, (void)events;
    evconnlistener_enable(listener);
}

struct gate *gate_open(struct event_base *base, int listener,
                       void (*serve)(struct evhttp_request *request, void *context), void *context)
{
    struct gate *gate = xcalloc(1, sizeof *gate);
    TAILQ_INIT(&gate->visitors);
    LIST_INSERT_HEAD(&gates, gate, all);

    unsigned options = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC;
    gate->listener = allocated(evconnlistener_new(base, NULL, NULL, options, 0, listener));
    gate->resume = allocated(evtimer_new(base, on_resume, gate->listener));
    evconnlistener_set_error_cb(gate->listener, on_accept_error);

    struct evhttp *http = gate->http = allocated(evhttp_new(base));
    /* CONNECT is left to evhttp to refuse: it would keep that connection open after the reply. */
    evhttp_set_allowed_methods(http, UINT16_MAX & ~EVHTTP_REQ_CONNECT);
    evhttp_set_gencb(http, serve, context);
    evhttp_set_max_headers_size(http, HEADERS_MAX);
    evhttp_set_max_body_size(http, BODY_MAX);
    evhttp_set_bevcb(http, on_accept, gate);
    gate->bound = allocated(evhttp_bind_listener(http, gate->listener));
    return gate;
}

void gate_set_tls(struct gate *gate, SSL_CTX *tls)
{
    tls_context_release(gate->tls);
    gate->tls = tls_context_retain(tls);
}

void gate_shut(struct gate *gate)
{
    evtimer_del(gate->resume);
    evhttp_del_accept_socket(gate->http, gate->bound);
    gate->listener = NULL;
}

bool gate_is_shut(const struct gate *gate)
{
    return !gate->listener;
}

bool gate_is_empty(const struct gate *gate)
{
    return TAILQ_EMPTY(&gate->visitors);
}

void gate_free(struct gate *gate)
{
    evhttp_free(gate->http);
    for (struct visitor *visitor = TAILQ_FIRST(&gate->visitors), *next; visitor; visitor = next) {
        next = TAILQ_NEXT(visitor, order);
        visitor_free(visitor);
    }
    LIST_REMOVE(gate, all);
    event_free(gate->resume);
    tls_context_release(gate->tls);
    free(gate);
}

void gate_hold(struct gate *gate, const struct evhttp_connection *connection, bool held)
{
    struct visitor *visitor;
    TAILQ_FOREACH (visitor, &gate->visitors, order) {
        if (visitor->connection && visitor->connection == connection) {
            visitor->held = held;
            evtimer_add(visitor->timer, &visit_time);
        }
    }
}
