#include "backend/dial.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "auth/access.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "protocol/text.h"

enum { REPLY_SIZE = 128, CAUSE_SIZE = 256 };

/* As long as a binary header, so that a server which awaits one hangs up at once. */
#define GREETING "version                 \r\n"

enum step { STEP_HANDSHAKE, STEP_GREETING, STEP_LOGIN };

struct dial {
    struct stream stream;
    struct access *access;
    dial_callback *done;
    void *context;
    enum step step;
    struct event *readable;
    struct event *writable;
    struct outbuf out;
    size_t reply_length;
    char reply[REPLY_SIZE];
};

static struct stream dial_free(struct dial *dial)
{
    struct stream stream = dial->stream;
    event_free(dial->readable);
    event_free(dial->writable);
    outbuf_clear(&dial->out);
    access_release(dial->access);
    free(dial);
    return stream;
}

void dial_cancel(struct dial **dial)
{
    if (!*dial)
        return;
    struct stream stream = dial_free(*dial);
    stream_close(&stream);
    *dial = NULL;
}

static void succeed(struct dial *dial)
{
    dial_callback *done = dial->done;
    void *context = dial->context;
    done(context, dial_free(dial), NULL);
}

__attribute__((format(printf, 2, 3))) static void fail(struct dial *dial, const char *format, ...)
{
    char cause[CAUSE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    dial_callback *done = dial->done;
    void *context = dial->context;
    dial_cancel(&dial);
    done(context, STREAM_CLOSED, cause);
}

/* `error` is 0 for an orderly close. */
static void on_lost(struct dial *dial, int error)
{
    bool hung_up = error == 0 || error == ECONNRESET || error == EPIPE;
    if (error == EPROTO && dial->stream.tls && tls_peer_is_plain(dial->stream.tls))
        fail(dial, "it answers in plain text: check that it runs with -Z");
    else if (error == EPROTO)
        fail(dial, "TLS fails: %s", stream_strerror(&dial->stream, error));
    else if (!hung_up)
        fail(dial, "%s", strerror(error));
    else if (dial->step == STEP_HANDSHAKE)
        fail(dial, "it hangs up in the TLS handshake: check that it runs with -Z");
    else if (dial->step == STEP_LOGIN)
        fail(dial, "it hangs up on the login");
    else
        fail(dial,
             "it hangs up on a text command: if it runs with -S it takes only SASL, which mcring "
             "does not speak to servers, so use -Y; %s",
             dial->stream.tls ? "else check that it takes the pool's tls_cert"
                              : "if it runs with -Z, set tls = yes");
}

static void ask(struct dial *dial, enum step step, const char *text)
{
    dial->step = step;
    dial->reply_length = 0;
    outbuf_append_text(&dial->out, text);
    event_add(dial->writable, NULL);
}

static void log_in(struct dial *dial)
{
    const char *login = dial->access->login;
    char *text = xasprintf("set mcring:login 0 -1 %zu\r\n%s\r\n", strlen(login), login);
    ask(dial, STEP_LOGIN, text);
    free(text);
}

static void take_reply(struct dial *dial, struct span line)
{
    bool wants_login = span_starts_with(line, DIAL_UNAUTHENTICATED);
    if (span_starts_with(line, dial->step == STEP_LOGIN ? "STORED" : "VERSION "))
        succeed(dial);
    else if (dial->step == STEP_LOGIN) /* not quoted, in case it repeats the password */
        fail(dial, "it refuses the login in the pool's auth_file");
    else if (wants_login && dial->access->login)
        log_in(dial);
    else if (wants_login)
        fail(dial, DIAL_NEEDS_LOGIN);
    else
        fail(dial, "it says \"%.*s\"", (int)strcspn(line.start, "\r\n"), line.start);
}

static void read_reply(struct dial *dial)
{
    size_t room = REPLY_SIZE - 1 - dial->reply_length;
    ssize_t result = stream_read(&dial->stream, dial->reply + dial->reply_length, room);
    if (result <= 0) {
        if (result != SOCKET_WOULD_BLOCK)
            on_lost(dial, result == SOCKET_CLOSED ? 0 : errno);
        return;
    }
    dial->reply_length += (size_t)result;
    dial->reply[dial->reply_length] = '\0';
    const char *newline = memchr(dial->reply, '\n', dial->reply_length);
    if (newline == dial->reply + dial->reply_length - 1)
        take_reply(dial, (struct span){dial->reply, dial->reply_length});
    else if (newline || (size_t)result == room)
        fail(dial, "its reply fits no request");
}

static void shake_hands(struct dial *dial)
{
    switch (tls_shake_hands(dial->stream.tls)) {
    case TLS_DONE:
        stream_watch(&dial->stream, dial->readable);
        ask(dial, STEP_GREETING, GREETING);
        break;
    case TLS_WANTS_READ:
        break;
    case TLS_WANTS_WRITE:
        event_add(dial->writable, NULL);
        break;
    case TLS_FAILED:
        on_lost(dial, errno);
        break;
    }
}

static void on_ready(int socket, short what, void *context)
{
    (void)socket;
    struct dial *dial = context;
    clock_refresh();
    if (dial->step == STEP_HANDSHAKE)
        shake_hands(dial);
    else if (what & EV_READ)
        read_reply(dial);
    else if (stream_flush(&dial->stream, &dial->out) && dial->out.length > 0)
        event_add(dial->writable, NULL);
    /* After a failed write the socket is readable, and may hold the server's reason. */
}

const char *dial_describe_delay(const struct dial *dial)
{
    return dial->step == STEP_HANDSHAKE
               ? "it does not finish the TLS handshake in time: check that it runs with -Z"
               : "it does not answer in time";
}

/* Takes over `socket` and `access`. */
static struct dial *dial_new(struct event_base *base, int socket, struct access *access,
                             const char *host)
{
    struct dial *dial = xcalloc(1, sizeof *dial);
    dial->stream.socket = socket;
    dial->access = access;
    dial->readable = allocated(event_new(base, socket, EV_READ | EV_PERSIST, on_ready, dial));
    dial->writable = allocated(event_new(base, socket, EV_WRITE, on_ready, dial));
    event_add(dial->readable, NULL);
    event_add(dial->writable, NULL);
    if (access->tls)
        dial->stream.tls =
            tls_connect(access->tls, socket, access->server_name ? access->server_name : host);
    else
        ask(dial, STEP_GREETING, GREETING);
    return dial;
}

struct dialled dial_start_at(const struct dial_target *target, struct event_base *base,
                             dial_callback *done, void *context)
{
    struct dialled result = {.stream = STREAM_CLOSED};
    int socket = socket_connect(target->endpoint);
    if (socket >= 0 && target->access) {
        result.dial = dial_new(base, socket, access_retain(target->access), target->host);
        result.dial->done = done;
        result.dial->context = context;
    } else if (socket >= 0) {
        result.stream.socket = socket;
    }
    return result;
}

struct dialled dial_start(struct server *server, struct event_base *base, dial_callback *done,
                          void *context)
{
    struct endpoint endpoint;
    struct dial_target target = {.endpoint = &endpoint, .host = server->address.host};
    unsigned version = server_get_endpoint(server, &endpoint, &target.access);
    struct dialled result = version ? dial_start_at(&target, base, done, context)
                                    : (struct dialled){.stream = STREAM_CLOSED};
    result.endpoint_version = version;
    int error = errno;
    access_release(target.access);
    errno = error;
    return result;
}
