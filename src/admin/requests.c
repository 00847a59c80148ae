/* GET /slow and GET /tap, which show single requests. A tap goes on until its reader leaves. */
#include <event2/bufferevent.h>
#include <stdlib.h>

#include "admin/guard.h"
#include "admin/pending.h"
#include "admin/routes.h"
#include "base/clock.h"
#include "base/log.h"
#include "trace/slowlog.h"
#include "trace/tap.h"

#define TAP_TYPE "application/x-ndjson"
#define SILENCE_MAX (5 * SECOND)

/* Enough digits for a Unix time in microseconds, and too few to show a binary fraction's error. */
enum { PRECISION = 16 };

/* In ASCII, since a key may hold control characters that JSON lets through to a terminal. */
enum { JSON_FORMAT = JSON_REAL_PRECISION(PRECISION) | JSON_ENSURE_ASCII, UNSENT_MAX = 256 << 10 };

struct reader {
    struct tap *tap;
    uint64_t sent_at;
};

/* What turns an instant into Unix time. */
static uint64_t unix_offset(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return clock_microseconds(now) - clock_refresh();
}

static json_t *describe(const struct trace_record *seen, uint64_t offset)
{
    json_t *object =
        json_pack("{s:f, s:s, s:s}", "at", (double)(seen->at + offset) / SECOND, "client",
                  peer_address(&seen->client).text, "command", seen->command);
    json_object_update_new(object, seen->key_length > 0 ? response_key(seen->key, seen->key_length)
                                                        : json_pack("{s:n}", "key"));
    put(object, "size", seen->size < 0 ? json_null() : json_integer(seen->size));
    put(object, "pool", response_name(seen->pool));
    put(object, "server", response_name(seen->server));
    put(object, "direct", json_boolean(seen->direct));
    put(object, "outcome", json_string(seen->outcome));
    put(object, "seconds", json_real((double)seen->duration / SECOND));
    return object;
}

/* Takes over the reference to `object`. */
static void add_line(struct evbuffer *out, json_t *object)
{
    char *text = allocated(json_dumps(object, JSON_FORMAT));
    evbuffer_add_printf(out, "%s\n", text);
    free(text);
    json_decref(object);
}

void requests_serve_slow(struct evhttp_request *request, const struct admin *admin)
{
    (void)admin;
    struct trace_record *latest = xreallocarray(NULL, SLOWLOG_LENGTH, sizeof *latest);
    size_t count = slowlog_read(latest);
    uint64_t offset = unix_offset();
    json_t *requests = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *object = describe(&latest[i], offset);
        uint64_t age = (clock_now() - latest[i].at) / SECOND;
        put_count(object, "age_seconds", age);
        json_array_append_new(requests, object);
    }
    free(latest);
    add_line(evhttp_request_get_output_buffer(request),
             json_pack("{s:f, s:o}", "threshold_seconds", (double)SLOW_DURATION / SECOND,
                       "requests", requests));
    response_send(request, HTTP_OK, "application/json");
}

/* `cause` is that of the stream's end, or NULL. */
static void send_catch(struct evhttp_request *request, struct reader *reader, const char *cause)
{
    struct tap_catch catch = tap_empty(reader->tap);
    struct evbuffer *out = allocated(evbuffer_new());
    uint64_t offset = unix_offset();
    for (size_t i = 0; i < catch.count; i++)
        add_line(out, describe(&catch.records[i], offset));
    if (catch.dropped > 0)
        add_line(out, json_pack("{s:I}", "dropped", (json_int_t) catch.dropped));
    if (cause)
        add_line(out, json_pack("{s:s}", "end", cause));
    /* Only a write finds out that a reader has vanished, and JSON may start with a space. */
    if (evbuffer_get_length(out) == 0 && clock_now() >= reader->sent_at + SILENCE_MAX)
        evbuffer_add(out, " ", 1);
    if (evbuffer_get_length(out) > 0) {
        reader->sent_at = clock_now();
        evhttp_send_reply_chunk(request, out);
    }
    evbuffer_free(out);
}

/* A slow reader's tap is left to fill up, and then counts what it drops. */
static bool poll_tap(struct evhttp_request *request, void *context, const char *cause)
{
    struct reader *reader = context;
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    if (connection && (cause || evbuffer_get_length(bufferevent_get_output(
                                    evhttp_connection_get_bufferevent(connection))) < UNSENT_MAX))
        send_catch(request, reader, cause);
    if (connection && !cause)
        return false;
    evhttp_send_reply_end(request);
    tap_close(reader->tap);
    free(reader);
    return true;
}

static void start_reader(struct gate *gate, struct evhttp_request *request, struct tap *tap)
{
    struct reader *reader = xmalloc(sizeof *reader);
    *reader = (struct reader){tap, clock_now()};
    pending_start(gate, request, PENDING_STREAM, poll_tap, reader);
    char caller[PEER_NAME_SIZE];
    guard_name_caller(request, caller);
    log_info("a tap is opened by %s on the admin port", caller);
    response_add_headers(request, TAP_TYPE);
    evhttp_send_reply_start(request, HTTP_OK, NULL);
}

/* Returns NULL, or what is wrong. */
static const char *read_filter(struct evhttp_request *request, struct tap_filter *filter)
{
    const char *problem = NULL;
    char *prefix = query_value(request, "prefix", &filter->prefix_length);
    char *client = query_value(request, "client", NULL);
    if (filter->prefix_length > KEY_MAX)
        problem = "a prefix has at most 250 bytes";
    else if (client && !peer_parse(&filter->client, client))
        problem = "a client is an IP address, with or without its port, or pid:NUMBER";
    else if (prefix)
        memcpy(filter->prefix, prefix, filter->prefix_length);
    free(client);
    free(prefix);
    return problem;
}

void requests_serve_tap(struct evhttp_request *request, const struct admin *admin)
{
    struct tap_filter filter = {0};
    const char *problem = read_filter(request, &filter);
    struct tap *tap;
    if (problem)
        response_send_error(request, HTTP_BADREQUEST, problem);
    else if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        response_send(request, HTTP_OK, TAP_TYPE);
    /* It would keep the port alive, under a token that no reload changes any more. */
    else if (gate_is_shut(admin->gate))
        response_send_error(request, HTTP_SERVUNAVAIL, "the admin port is closing");
    else if ((tap = tap_open(&filter)))
        start_reader(admin->gate, request, tap);
    else
        response_send_error(request, HTTP_SERVUNAVAIL, "4 taps are open, and no more may be");
}
