#include "control/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "control/activation.h"
#include "net/listen.h"
#include "worker/workers.h"

#define LINGER_INTERVAL SECOND

/* One socket. A line whose host is a name may have several. */
struct port {
    const struct listener_config *line;
    bool is_admin;
    struct endpoint endpoint;
    int socket;          /* once it is served, the acceptor or `admin` closes it */
    struct admin *admin; /* or NULL */
    bool kept;           /* both the running and the prepared ports have this very descriptor */
    bool has_successor;  /* a prepared port has this one's address */
    int former_mode;
};

struct ports {
    struct config *config;
    struct port *list;
    size_t count;
};

/* A socket of the earlier program. It is not touched until that can no longer want it back. */
struct inherited {
    struct listener_config line;
    struct endpoint endpoint;
    int socket;
    int former_socket; /* as that program's clients know it */
};

static struct {
    struct inherited *inherited;
    size_t inherited_count;
    struct ports running;
    struct ports prepared;
    struct event_base *base; /* NULL until they are served */
    const struct daemon_status *status;
    reload_function *reload;
    struct admin **lingering; /* removed admin ports, which have yet to finish with their clients */
    size_t lingering_count;
    struct event *linger;
} listeners;

#define FOR_EACH_PORT(it, ports) \
    for (struct port * (it) = (ports).list; (it) && (it) < (ports).list + (ports).count; (it)++)

static void ports_free(struct ports *ports)
{
    config_release(ports->config);
    free(ports->list);
    *ports = (struct ports){0};
}

static bool same_address(const struct listener_config *a, const struct listener_config *b)
{
    return strcmp(a->address.text, b->address.text) == 0;
}

static bool refuse(struct source *source, const struct listener_config *line, const char *cause)
{
    report_error(source, line->line, "cannot listen on %s: %s", line->address.text, cause);
    return false;
}

static void want_endpoint(const struct listener_config *line, const struct endpoint *endpoint)
{
    struct ports *ports = &listeners.prepared;
    ports->list = xreallocarray(ports->list, ports->count + 1, sizeof *ports->list);
    ports->list[ports->count++] = (struct port){.line = line,
                                                .is_admin = line == ports->config->admin,
                                                .endpoint = *endpoint,
                                                .socket = -1,
                                                .former_mode = line->mode};
}

/* A name that is listened on already is not looked up again. */
static bool want_line(const struct listener_config *line, struct source *source)
{
    size_t before = listeners.prepared.count;
    FOR_EACH_PORT (port, listeners.running)
        if (same_address(port->line, line))
            want_endpoint(line, &port->endpoint);
    if (listeners.prepared.count > before)
        return true;

    struct endpoint *endpoints;
    size_t count;
    const char *problem = address_resolve(&line->address, &endpoints, &count);
    for (size_t i = 0; i < count; i++)
        want_endpoint(line, &endpoints[i]);
    free(endpoints);
    return !problem || refuse(source, line, problem);
}

/* A socket that changes hands goes on under a second descriptor, and its user closes the first. */
static bool inherit_socket(struct port *port, struct source *source)
{
    FOR_EACH_PORT (old, listeners.running) {
        if (old->has_successor || !endpoint_equals(&old->endpoint, &port->endpoint))
            continue;
        old->has_successor = true;
        old->kept = port->kept = old->is_admin == port->is_admin &&
                                 (!port->is_admin || same_address(old->line, port->line));
        port->admin = port->kept ? old->admin : NULL;
        port->former_mode = old->line->mode;
        port->socket = port->kept ? old->socket : fcntl(old->socket, F_DUPFD_CLOEXEC, 0);
        return port->socket >= 0 || refuse(source, port->line, strerror(errno));
    }
    return true;
}

static bool has_other_port(const struct port *port)
{
    FOR_EACH_PORT (other, listeners.prepared)
        if (other->line == port->line && (other > port || other->socket >= 0))
            return true;
    return false;
}

static bool open_socket(struct port *port, struct source *source)
{
    int passed = activation_find(&port->endpoint);
    if (passed >= 0) {
        port->socket = fcntl(passed, F_DUPFD_CLOEXEC, 0);
        return port->socket >= 0 || refuse(source, port->line, strerror(errno));
    }
    int *leaving = xcalloc(listeners.running.count + 1, sizeof *leaving);
    size_t count = 0;
    FOR_EACH_PORT (old, listeners.running)
        if (!old->has_successor)
            leaving[count++] = old->socket;
    port->socket = listen_open(&port->endpoint, port->line->mode, leaving, count);
    int error = errno;
    free(leaving);
    /* `localhost` stands for ::1 even on a host without IPv6. */
    return port->socket >= 0 ||
           ((error == EADDRNOTAVAIL || error == EAFNOSUPPORT) && has_other_port(port)) ||
           refuse(source, port->line, listen_strerror(error));
}

static bool open_prepared(struct source *source)
{
    struct ports *ports = &listeners.prepared;
    const struct config *config = ports->config;
    for (size_t i = 0; i < config->listen_count; i++)
        if (!want_line(&config->listen[i], source))
            return false;
    if (config->admin && !want_line(config->admin, source))
        return false;
    FOR_EACH_PORT (port, *ports)
        if (!inherit_socket(port, source))
            return false;
    FOR_EACH_PORT (port, *ports)
        if (port->socket < 0 && !open_socket(port, source))
            return false;

    size_t opened = 0;
    FOR_EACH_PORT (port, *ports)
        if (port->socket >= 0)
            ports->list[opened++] = *port;
    ports->count = opened;
    return true;
}

static bool has_endpoint(const struct ports *ports, const struct endpoint *endpoint)
{
    FOR_EACH_PORT (port, *ports)
        if (endpoint_equals(&port->endpoint, endpoint))
            return true;
    return false;
}

bool listeners_cover_activated(void)
{
    for (size_t i = 0; i < activated.count; i++) {
        if (!has_endpoint(&listeners.prepared, &activated.list[i].endpoint)) {
            struct address address;
            address_from_endpoint(&address, &activated.list[i].endpoint);
            log_error("systemd passed a socket on %s: give that address a `listen` or `admin` line",
                      address.text);
            return false;
        }
    }
    return true;
}

/* The file of a socket from systemd is systemd's, and so is its mode. */
static void clean_up(const struct endpoint *endpoint)
{
    if (activation_find(endpoint) < 0)
        listen_clean_up(endpoint);
}

void listeners_abandon(void)
{
    FOR_EACH_PORT (port, listeners.prepared) {
        if (port->socket < 0 || port->kept)
            continue;
        close(port->socket);
        if (!has_endpoint(&listeners.running, &port->endpoint))
            clean_up(&port->endpoint);
    }
    ports_free(&listeners.prepared);
}

bool listeners_prepare(struct config *config, struct source *source)
{
    FOR_EACH_PORT (port, listeners.running)
        port->kept = port->has_successor = false;
    listeners.prepared.config = config_retain(config);
    if (open_prepared(source))
        return true;
    listeners_abandon();
    return false;
}

static void on_linger(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    size_t busy = 0;
    for (size_t i = 0; i < listeners.lingering_count; i++) {
        if (admin_is_idle(listeners.lingering[i]))
            admin_stop(listeners.lingering[i]);
        else
            listeners.lingering[busy++] = listeners.lingering[i];
    }
    listeners.lingering_count = busy;
    if (busy > 0)
        timer_set(listeners.linger, LINGER_INTERVAL);
}

/* The reload that removes it may have come in through it, and is still to be answered. */
static void retire_admin(struct admin *admin)
{
    admin_close_listener(admin);
    listeners.lingering =
        xreallocarray(listeners.lingering, listeners.lingering_count + 1, sizeof(struct admin *));
    listeners.lingering[listeners.lingering_count++] = admin;
    timer_set(listeners.linger, LINGER_INTERVAL);
}

/* Modes change only here, since until then an upgrade may go back to the earlier program. */
static void serve_ports(const struct ports *ports)
{
    struct client_port *client_ports = xcalloc(ports->count, sizeof *client_ports);
    size_t count = 0;
    FOR_EACH_PORT (port, *ports) {
        if (port->line->mode != port->former_mode && activation_find(&port->endpoint) < 0 &&
            !listen_set_mode(&port->endpoint, port->line->mode))
            log_error("cannot set the mode of %s: %s", port->line->address.text, strerror(errno));
        const char *pool = port->line->pool;
        if (!port->is_admin)
            client_ports[count++] =
                (struct client_port){port->socket, pool ? config_pool_space(pool) : 0,
                                     port->line->tls, port->line->proxy_protocol};
        else if (!port->admin)
            port->admin = admin_start(listeners.base, port->socket, port->line->address.host,
                                      listeners.status, listeners.reload);
        if (port->admin)
            admin_guard(port->admin, ports->config->admin_tls, ports->config->admin_token);
    }
    workers_listen(client_ports, count, ports->config->client_tls, ports->config->users);
    workers_await(FIRST_WORKER);
    free(client_ports);
}

static bool same_service(const struct port *a, const struct port *b)
{
    return a->is_admin == b->is_admin && a->line->tls == b->line->tls &&
           a->line->proxy_protocol == b->line->proxy_protocol &&
           strcmp(a->line->pool ? a->line->pool : "", b->line->pool ? b->line->pool : "") == 0;
}

/* Whether `port` is the first of its line in `ports`, and `others` has no such line. */
static bool is_new_line(const struct port *port, const struct ports *ports,
                        const struct ports *others, bool by_address)
{
    FOR_EACH_PORT (other, *others)
        if (same_address(other->line, port->line) && (by_address || same_service(other, port)))
            return false;
    return port == ports->list || port[-1].line != port->line;
}

static void log_changes(const struct ports *before, const struct ports *after)
{
    FOR_EACH_PORT (port, *before)
        if (is_new_line(port, before, after, true))
            log_info("no longer listening on %s", port->line->address.text);
    FOR_EACH_PORT (port, *after)
        if (port->is_admin && is_new_line(port, after, before, false))
            log_info("the admin port is on %s%s", port->line->address.text,
                     port->line->tls ? " over TLS" : "");
    unsigned workers = listeners.status->worker_count;
    FOR_EACH_PORT (port, *after) {
        const char *pool = port->line->pool;
        if (!port->is_admin && is_new_line(port, after, before, false))
            log_info("serving on %s%s%s%s%s with %u worker%s", port->line->address.text,
                     port->line->proxy_protocol ? " behind a PROXY header" : "",
                     port->line->tls ? " over TLS" : "", pool ? " for pool " : "", pool ? pool : "",
                     workers, workers == 1 ? "" : "s");
    }
}

void listeners_commit(void)
{
    if (listeners.base)
        serve_ports(&listeners.prepared);
    FOR_EACH_PORT (port, listeners.running) {
        if (!port->kept && !listeners.base)
            close(port->socket);
        else if (!port->kept && port->admin)
            retire_admin(port->admin);
        if (!port->has_successor)
            clean_up(&port->endpoint);
    }
    if (listeners.base)
        log_changes(&listeners.running, &listeners.prepared);
    ports_free(&listeners.running);
    listeners.running = listeners.prepared;
    listeners.prepared = (struct ports){0};
}

void listeners_serve(struct event_base *base, const struct daemon_status *status,
                     reload_function *reload)
{
    listeners.base = base;
    listeners.status = status;
    listeners.reload = reload;
    listeners.linger = allocated(evtimer_new(base, on_linger, NULL));
    serve_ports(&listeners.running);
    log_changes(&(struct ports){0}, &listeners.running);
}

void listeners_shut_admin(void)
{
    FOR_EACH_PORT (port, listeners.running)
        if (port->admin)
            admin_close_listener(port->admin);
}

bool listeners_admin_is_idle(void)
{
    FOR_EACH_PORT (port, listeners.running)
        if (port->admin && !admin_is_idle(port->admin))
            return false;
    return true;
}

void listeners_stop_admin(void)
{
    FOR_EACH_PORT (port, listeners.running)
        if (port->admin)
            admin_stop(port->admin);
    for (size_t i = 0; i < listeners.lingering_count; i++)
        admin_stop(listeners.lingering[i]);
    free(listeners.lingering);
    event_free(listeners.linger);
}

void listeners_close(void)
{
    listeners_abandon();
    FOR_EACH_PORT (port, listeners.running) {
        if (!listeners.base)
            close(port->socket);
        clean_up(&port->endpoint);
    }
    ports_free(&listeners.running);
}

/* Second descriptors, since the first are closed with the admin port, or by exec(). */
bool listeners_pack(struct encoder *out)
{
    size_t count = 0, wanted = activated.count + listeners.running.count;
    int *copies = xcalloc(wanted, sizeof *copies), *copy = copies;
    while (count < wanted &&
           (copies[count] = dup(count < activated.count
                                    ? activated.list[count].socket
                                    : listeners.running.list[count - activated.count].socket)) >= 0)
        count++;
    if (count < wanted) {
        while (count > 0)
            close(copies[--count]);
        free(copies);
        return false;
    }
    encode_number(out, activated.count);
    while (copy < copies + activated.count)
        encode_number(out, (unsigned)*copy++);
    encode_number(out, listeners.running.count);
    FOR_EACH_PORT (port, listeners.running) {
        encode_number(out, (unsigned)*copy++);
        encode_number(out, (unsigned)port->socket);
        encode_text(out, port->line->address.text);
        encode_number(out, (unsigned)(port->line->mode - LISTEN_MODE_UNSET));
        encode_number(out, port->is_admin);
    }
    free(copies);
    return true;
}

/* Returns a descriptor of this program's own, or -1. */
static int unpack_socket(struct decoder *in, struct inherited *earlier)
{
    *earlier = (struct inherited){.socket = (int)decode_at_most(in, INT32_MAX),
                                  .former_socket = -1,
                                  .endpoint.length = sizeof earlier->endpoint.storage};
    struct endpoint *endpoint = &earlier->endpoint;
    int socket =
        getsockname(earlier->socket, (struct sockaddr *)&endpoint->storage, &endpoint->length) == 0
            ? fcntl(earlier->socket, F_DUPFD_CLOEXEC, 0)
            : -1;
    decoder_expect(in, socket >= 0);
    return socket;
}

/* They become the running ports, so the first configuration follows them as a reload would. */
bool listeners_unpack(struct decoder *in)
{
    size_t most = in->rest.length + 1;
    struct inherited *earlier = listeners.inherited = xcalloc(most, sizeof *earlier);
    for (size_t left = decode_count(in); left > 0 && !in->failed; left--)
        activation_add(unpack_socket(in, earlier++));
    struct ports *ports = &listeners.running;
    ports->count = decode_count(in);
    ports->list = xcalloc(ports->count, sizeof *ports->list);
    for (size_t i = 0; i < ports->count && !in->failed; i++, earlier++) {
        struct port *port = &ports->list[i];
        port->socket = unpack_socket(in, earlier);
        port->endpoint = earlier->endpoint;
        port->line = &earlier->line;
        earlier->former_socket = (int)decode_at_most(in, INT32_MAX);
        decoder_expect(in, decode_address(in, &earlier->line.address));
        earlier->line.mode = (int)decode_at_most(in, INT32_MAX) + LISTEN_MODE_UNSET;
        port->is_admin = decode_number(in);
    }
    listeners.inherited_count = (size_t)(earlier - listeners.inherited);
    return !in->failed;
}

int listeners_renumber(int former_socket)
{
    for (size_t i = 0; former_socket >= 0 && i < listeners.inherited_count; i++) {
        if (listeners.inherited[i].former_socket != former_socket)
            continue;
        FOR_EACH_PORT (port, listeners.running)
            if (endpoint_equals(&port->endpoint, &listeners.inherited[i].endpoint))
                return port->socket;
    }
    return -1;
}

void listeners_close_inherited(void)
{
    for (size_t i = 0; i < listeners.inherited_count; i++) {
        const struct inherited *earlier = &listeners.inherited[i];
        close(earlier->socket);
        if (!has_endpoint(&listeners.running, &earlier->endpoint))
            clean_up(&earlier->endpoint);
    }
    free(listeners.inherited);
    listeners.inherited = NULL;
    listeners.inherited_count = 0;
}
