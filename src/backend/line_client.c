#include "backend/line_client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/loop.h"

enum { INPUT_SIZE = 64 << 10, CAUSE_SIZE = 256 };

struct line_client {
    const struct line_handler *handler; /* NULL once on_line() has closed it */
    void *context;
    struct event_base *base;
    struct dial *dial; /* that will give the stream, or NULL */
    struct stream stream;
    struct event *readable;
    struct event *writable;
    struct outbuf out;
    bool is_reading;
    int write_error; /* or 0. The socket tells it only once. */
    char cause[CAUSE_SIZE];
    size_t unparsed;
    char input[];
};

void line_client_close(struct line_client **slot)
{
    struct line_client *client = *slot;
    *slot = NULL;
    if (!client)
        return;
    client->handler = NULL;
    if (client->is_reading)
        return;
    loop_event_free(&client->readable);
    loop_event_free(&client->writable);
    dial_cancel(&client->dial);
    stream_close(&client->stream);
    outbuf_clear(&client->out);
    free(client);
}

const char *line_client_cause(const struct line_client *client)
{
    return client->cause;
}

static void report_loss(struct line_client *client, const char *cause)
{
    snprintf(client->cause, sizeof client->cause, "%s", cause);
    client->handler->on_lost(client->context);
}

static void take_lines(struct line_client *client, struct span input)
{
    client->is_reading = true;
    for (const char *end; client->handler && (end = memchr(input.start, '\n', input.length));) {
        struct span line = {input.start, (size_t)(end - input.start)};
        input = span_after(input, line.length + 1);
        line.length -= line.length > 0 && end[-1] == '\r';
        client->handler->on_line(client->context, line);
    }
    client->is_reading = false;
    memmove(client->input, input.start, input.length);
    client->unparsed = input.length;
    if (!client->handler)
        line_client_close(&client);
}

/* After a failed write the socket is readable, so only a read reports a loss. */
static void write_out(struct line_client *client)
{
    if (!client->writable)
        return;
    if (!stream_flush(&client->stream, &client->out))
        client->write_error = errno;
    else if (client->out.length > 0)
        event_add(client->writable, NULL);
}

static void on_ready(int socket, short what, void *context)
{
    (void)socket;
    struct line_client *client = context;
    clock_refresh();
    if (what & EV_WRITE) {
        write_out(client);
        return;
    }
    /* A line that fills the buffer leaves no room to read into, which counts as a loss too. */
    ssize_t result = stream_read(&client->stream, client->input + client->unparsed,
                                 INPUT_SIZE - client->unparsed);
    if (result > 0) {
        take_lines(client, (struct span){client->input, client->unparsed + (size_t)result});
    } else if (result != SOCKET_WOULD_BLOCK) {
        int error = result == SOCKET_CLOSED ? client->write_error : errno;
        const char *cause = client->unparsed == INPUT_SIZE ? "it sends a line of over 64 KiB"
                            : error                        ? stream_strerror(&client->stream, error)
                                                           : "it hangs up";
        event_del(client->readable);
        report_loss(client, cause);
    }
}

static void on_dialled(void *context, struct stream stream, const char *cause)
{
    struct line_client *client = context;
    client->dial = NULL;
    if (cause) {
        report_loss(client, cause);
        return;
    }
    client->stream = stream;
    client->readable =
        allocated(event_new(client->base, stream.socket, EV_READ | EV_PERSIST, on_ready, client));
    client->writable =
        allocated(event_new(client->base, stream.socket, EV_WRITE, on_ready, client));
    stream_watch(&client->stream, client->readable);
    write_out(client);
}

static struct line_client *client_new(struct event_base *base, const struct line_handler *handler,
                                      void *context)
{
    struct line_client *client = xmalloc(sizeof *client + INPUT_SIZE);
    *client = (struct line_client){
        .handler = handler, .context = context, .base = base, .stream = STREAM_CLOSED};
    return client;
}

static struct line_client *follow_dial(struct line_client *client, struct dialled dialled)
{
    client->dial = dialled.dial;
    if (dialled.stream.socket >= 0)
        on_dialled(client, dialled.stream, NULL);
    else if (!dialled.dial)
        line_client_close(&client);
    return client;
}

struct line_client *line_client_open(struct server *server, struct event_base *base,
                                     const struct line_handler *handler, void *context)
{
    struct line_client *client = client_new(base, handler, context);
    return follow_dial(client, dial_start(server, base, on_dialled, client));
}

struct line_client *line_client_open_at(const struct dial_target *target, struct event_base *base,
                                        const struct line_handler *handler, void *context)
{
    struct line_client *client = client_new(base, handler, context);
    return follow_dial(client, dial_start_at(target, base, on_dialled, client));
}

void line_client_send(struct line_client *client, const char *text)
{
    outbuf_append_text(&client->out, text);
    write_out(client);
}
