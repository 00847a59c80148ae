#include "backend/keydump.h"

#include <event2/http.h>
#include <stdlib.h>

#include "backend/dial.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/loop.h"
#include "protocol/command.h"
#include "protocol/text.h"

enum { INPUT_SIZE = 64 << 10 };
#define SILENCE_LIMIT (10 * SECOND)

struct keydump {
    void (*on_key)(const struct dumped_key *key);
    void (*on_end)(enum keydump_result result);
    struct stream stream;
    struct dial *dial;      /* that will give the stream, or NULL */
    struct event *readable; /* only a timer until then */
    struct event *writable;
    struct outbuf out;
    size_t unparsed;
    char input[INPUT_SIZE];
};

/* Leaves `number` alone unless the field is `prefix` and a number. */
static void take_number(struct span field, const char *prefix, uint64_t *number)
{
    uint64_t found;
    if (span_starts_with(field, prefix) && text_to_u64(span_after(field, strlen(prefix)), &found))
        *number = found;
}

/* False for any line but `key=URI-ENCODED ... cas=TOKEN ... size=BYTES ...`. */
static bool take_key(const struct keydump *dump, struct span line)
{
    struct span field = span_next_word(&line);
    if (!span_starts_with(field, "key="))
        return false;
    struct dumped_key key = {0};
    char *encoded = allocated(strndup(field.start, field.length));
    char *decoded = allocated(evhttp_uridecode(encoded + strlen("key="), 0, &key.length));
    key.text = decoded;
    uint64_t size = 0;
    while ((field = span_next_word(&line)).length > 0) {
        take_number(field, "cas=", &key.cas);
        take_number(field, "size=", &size);
        take_number(field, "flags=", &key.client_flags);
        take_number(field, "cls=", &key.slab_class);
        if (!span_is(field, "exp=-1"))
            take_number(field, "exp=", &key.expires_at);
    }
    key.item_size = size;

    bool valid = key.length > 0 && key.length <= KEY_MAX;
    if (valid)
        dump->on_key(&key);
    free(encoded);
    free(decoded);
    return valid;
}

static enum keydump_result result_of(struct span last_line)
{
    if (span_is(last_line, "END\r") || span_starts_with(last_line, "NOTSTARTED"))
        return KEYDUMP_COMPLETE;
    if (span_starts_with(last_line, "BUSY") || span_starts_with(last_line, "ERROR locked"))
        return KEYDUMP_BUSY;
    return KEYDUMP_REFUSED;
}

static void take_lines(struct keydump *dump, struct span input)
{
    for (const char *newline; (newline = memchr(input.start, '\n', input.length));) {
        struct span line = {input.start, (size_t)(newline - input.start)};
        /* Newer servers open the list with OK. */
        if (!span_is(line, "OK\r") && !take_key(dump, line)) {
            dump->on_end(result_of(line));
            return;
        }
        input = span_after(input, line.length + 1);
    }
    memmove(dump->input, input.start, input.length);
    dump->unparsed = input.length;
}

static void on_readable(int socket, short what, void *context)
{
    (void)socket;
    struct keydump *dump = context;
    clock_refresh();
    /* A line that fills the buffer leaves no room to read into, which ends the dump too. */
    ssize_t result =
        stream_read(&dump->stream, dump->input + dump->unparsed, INPUT_SIZE - dump->unparsed);
    if (result > 0)
        take_lines(dump, (struct span){dump->input, dump->unparsed + (size_t)result});
    else if (result != SOCKET_WOULD_BLOCK || what & EV_TIMEOUT)
        dump->on_end(KEYDUMP_FAILED);
}

static void on_writable(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct keydump *dump = context;
    if (!stream_flush(&dump->stream, &dump->out) || dump->out.length > 0)
        dump->on_end(KEYDUMP_FAILED);
}

static void use_stream(struct keydump *dump, struct stream stream)
{
    dump->stream = stream;
    loop_event_free(&dump->readable);
    dump->readable = loop_event(stream.socket, EV_READ | EV_PERSIST, on_readable, dump);
    dump->writable = loop_event(stream.socket, EV_WRITE, on_writable, dump);
    loop_timer_start(dump->readable, SILENCE_LIMIT);
    stream_watch(&dump->stream, dump->readable);
    event_add(dump->writable, NULL);
}

static void on_dialled(void *context, struct stream stream, const char *cause)
{
    struct keydump *dump = context;
    dump->dial = NULL;
    if (cause)
        dump->on_end(KEYDUMP_FAILED);
    else
        use_stream(dump, stream);
}

static void on_dial_late(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct keydump *dump = context;
    clock_refresh();
    dump->on_end(KEYDUMP_FAILED);
}

struct keydump *keydump_open(struct server *server, void (*on_key)(const struct dumped_key *key),
                             void (*on_end)(enum keydump_result result))
{
    return keydump_open_class(server, 0, on_key, on_end);
}

struct keydump *keydump_open_class(struct server *server, unsigned slab_class,
                                   void (*on_key)(const struct dumped_key *key),
                                   void (*on_end)(enum keydump_result result))
{
    struct keydump *dump = xcalloc(1, sizeof *dump);
    struct dialled dialled = dial_start(server, on_dialled, dump);
    if (dialled.dial) {
        dump->dial = dialled.dial;
        dump->stream = STREAM_CLOSED;
        dump->readable = loop_timer(on_dial_late, dump);
        loop_timer_start(dump->readable, SILENCE_LIMIT);
    } else if (dialled.stream.socket >= 0) {
        use_stream(dump, dialled.stream);
    } else {
        free(dump);
        return NULL;
    }
    dump->on_key = on_key;
    dump->on_end = on_end;
    /* Unlike `all`, `hash` also finds items that change lists meanwhile. */
    char *end = text_put(outbuf_reserve(&dump->out, COMMAND_LINE_MAX), "lru_crawler metadump ");
    end = slab_class ? text_put_unsigned(end, slab_class) : text_put(end, "hash");
    outbuf_commit(&dump->out, text_put(end, "\r\n"));
    return dump;
}

void keydump_close(struct keydump *dump)
{
    event_free(dump->readable);
    loop_event_free(&dump->writable);
    dial_cancel(&dump->dial);
    stream_close(&dump->stream);
    outbuf_clear(&dump->out);
    free(dump);
}
