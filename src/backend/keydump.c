/*
 *   dial -> wait for this process's earlier dumps of the server -> `version`
 *                                                                      v
 *   `lru_crawler metadump hash` <------- the crawler is idle ------ `stats`
 *               ^                                                      v
 *               `--- it has no reader, so it cannot stall --- `stats conns`
 *
 * Only `hash` finds the items that change lists meanwhile. The server's own crawl can go on for
 * ever, unless a request for a dump tells it to give way.
 */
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
#define TURN_POLL (2 * MILLISECOND)
/* memcached 1.6.18 can crash if its reader leaves just before the end, so short dumps finish. */
#define DRAIN_TIME (100 * MILLISECOND)

enum step { STEP_DIAL, STEP_TURN, STEP_VERSION, STEP_STATS, STEP_CONNS, STEP_KEYS, STEP_OVER };

struct keydump {
    struct keydump_order order;
    enum step step;
    enum keydump_result result; /* with its cause, once it is over */
    const char *cause;
    uint64_t cancelled_at; /* or 0 */
    uint64_t began_at;

    /* What the statistics say. */
    bool is_proxy;
    bool is_empty;
    bool has_hash_table;
    bool is_crawling;
    bool is_busy;

    struct stream stream;
    struct dial *dial; /* that will give the stream, or NULL */
    struct event *timer;
    struct event *ready; /* to be read, or at first to be written */
    struct outbuf out;
    size_t unparsed;
    char input[INPUT_SIZE];

    /* Other threads read these. */
    uint64_t endpoint_hash;
    const struct loop *loop;
    TAILQ_ENTRY(keydump) entry;
};

/* Of all threads, oldest first. */
static TAILQ_HEAD(, keydump) dumps = TAILQ_HEAD_INITIALIZER(dumps);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool has_turn(const struct keydump *dump)
{
    pthread_mutex_lock(&mutex);
    const struct keydump *first = TAILQ_FIRST(&dumps);
    while (first->endpoint_hash != dump->endpoint_hash)
        first = TAILQ_NEXT(first, entry);
    pthread_mutex_unlock(&mutex);
    return first == dump;
}

static void dump_free(struct keydump *dump)
{
    event_free(dump->timer);
    loop_event_free(&dump->ready);
    dial_cancel(&dump->dial);
    stream_close(&dump->stream);
    outbuf_clear(&dump->out);
    pthread_mutex_lock(&mutex);
    TAILQ_REMOVE(&dumps, dump, entry);
    pthread_mutex_unlock(&mutex);
    free(dump);
}

/* The timer tells the caller. */
static void end(struct keydump *dump, enum keydump_result result, const char *cause)
{
    dump->step = STEP_OVER;
    dump->result = result;
    dump->cause = cause;
    if (dump->ready)
        event_del(dump->ready);
    loop_timer_start(dump->timer, 0);
}

/* The connection is idle, so a short line goes out at once. */
static void ask(struct keydump *dump, enum step step, const char *line)
{
    dump->step = step;
    outbuf_append_text(&dump->out, line);
    if (!stream_flush(&dump->stream, &dump->out) || dump->out.length > 0)
        end(dump, KEYDUMP_FAILED, "closed the connection");
}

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
    if (valid && !dump->cancelled_at)
        dump->order.on_key(dump->order.context, &key);
    free(encoded);
    free(decoded);
    return valid;
}

static void take_last_line(struct keydump *dump, struct span line)
{
    if (span_is(line, "END"))
        end(dump, KEYDUMP_COMPLETE, NULL);
    else if (span_starts_with(line, "BUSY") || span_starts_with(line, "ERROR locked"))
        end(dump, KEYDUMP_BUSY, "is busy with another crawl");
    else if (span_starts_with(line, "BADCLASS"))
        end(dump, KEYDUMP_REFUSED, "is too old to list every key: it needs memcached 1.6.9");
    else
        end(dump, KEYDUMP_REFUSED, "refuses `lru_crawler metadump'");
}

static void take_statistic(struct keydump *dump, struct span line)
{
    span_next_word(&line); /* STAT */
    struct span name = span_next_word(&line);
    struct span value = span_next_word(&line);
    /* In proxy mode memcached would list its own cache, which is empty. */
    dump->is_proxy |= span_is(name, "proxy_conn_requests");
    dump->is_empty |= span_is(name, "curr_items") && span_is(value, "0");
    dump->is_crawling |= span_is(name, "lru_crawler_running") && !span_is(value, "0");
    if (span_is(name, "hash_is_expanding")) {
        dump->has_hash_table = true;
        dump->is_busy |= !span_is(value, "0"); /* the crawler would wait for that, with its lock */
    }
    dump->is_busy |= span_is(value, "conn_watch"); /* the state of a dump's reader */
}

static void judge_statistics(struct keydump *dump)
{
    if (dump->is_proxy)
        end(dump, KEYDUMP_REFUSED, "is a proxy, which cannot list the keys behind it");
    else if (dump->is_empty && dump->has_hash_table)
        end(dump, KEYDUMP_COMPLETE, NULL);
    else if (dump->is_busy)
        end(dump, KEYDUMP_BUSY, "is busy with another crawl");
    else if (dump->is_crawling && dump->step == STEP_STATS)
        ask(dump, STEP_CONNS, "stats conns\r\n");
    else
        ask(dump, STEP_KEYS, "lru_crawler metadump hash\r\n");
}

static void take_line(struct keydump *dump, struct span line)
{
    if (dump->step == STEP_KEYS) {
        /* Newer servers open the list with OK. */
        if (!span_is(line, "OK") && !take_key(dump, line))
            take_last_line(dump, line);
    } else if (dump->step == STEP_VERSION && span_starts_with(line, "VERSION ")) {
        ask(dump, STEP_STATS, "stats\r\n");
    } else if (dump->step <= STEP_VERSION) {
        end(dump, KEYDUMP_FAILED, "turns a new connection away");
    } else if (span_starts_with(line, "STAT ")) {
        take_statistic(dump, line);
    } else if (span_is(line, "END")) {
        judge_statistics(dump);
    } else {
        end(dump, KEYDUMP_REFUSED, "refuses `stats'");
    }
}

static void take_lines(struct keydump *dump, struct span input)
{
    for (const char *newline;
         dump->step != STEP_OVER && (newline = memchr(input.start, '\n', input.length));) {
        struct span line = {input.start, (size_t)(newline - input.start)};
        input = span_after(input, line.length + 1);
        line.length -= line.length > 0 && newline[-1] == '\r';
        take_line(dump, line);
    }
    memmove(dump->input, input.start, input.length);
    dump->unparsed = input.length;
}

static void on_readable(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct keydump *dump = context;
    clock_refresh();
    /* A line that fills the buffer leaves no room to read into, which ends the dump too. */
    ssize_t result =
        stream_read(&dump->stream, dump->input + dump->unparsed, INPUT_SIZE - dump->unparsed);
    if (result == SOCKET_WOULD_BLOCK)
        return;
    if (result <= 0 && dump->step == STEP_STATS) {
        end(dump, KEYDUMP_REFUSED, "hangs up on `stats', as a proxy does that cannot list keys");
    } else if (result <= 0) {
        end(dump, KEYDUMP_FAILED, dump->step <= STEP_VERSION ? "cannot be reached" : "broke off");
    } else if (dump->cancelled_at && clock_now() > dump->cancelled_at + DRAIN_TIME) {
        dump_free(dump);
    } else {
        loop_timer_start(dump->timer, dump->order.patience);
        take_lines(dump, (struct span){dump->input, dump->unparsed + (size_t)result});
    }
}

static void on_connected(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct keydump *dump = context;
    loop_event_free(&dump->ready);
    dump->ready = loop_event(dump->stream.socket, EV_READ | EV_PERSIST, on_readable, dump);
    stream_watch(&dump->stream, dump->ready);
    dump->step = STEP_TURN;
    loop_timer_start(dump->timer, 0);
}

static void on_dialled(void *context, struct stream stream, const char *cause)
{
    struct keydump *dump = context;
    dump->dial = NULL;
    dump->stream = stream;
    if (cause)
        end(dump, KEYDUMP_FAILED, "cannot be reached");
    else
        on_connected(stream.socket, EV_WRITE, dump);
}

static void try_turn(struct keydump *dump)
{
    if (has_turn(dump)) {
        loop_timer_start(dump->timer, dump->order.patience);
        ask(dump, STEP_VERSION, "version\r\n");
    } else if (clock_now() >= dump->began_at + dump->order.patience) {
        end(dump, KEYDUMP_BUSY, "is busy with another listing");
    } else {
        loop_timer_start(dump->timer, TURN_POLL);
    }
}

static void report(struct keydump *dump, enum keydump_result result, const char *cause)
{
    struct keydump_order order = dump->order;
    bool is_wanted = !dump->cancelled_at;
    keydump_cancel(&dump);
    if (is_wanted)
        order.on_end(order.context, result, cause);
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct keydump *dump = context;
    clock_refresh();
    if (dump->step == STEP_TURN)
        try_turn(dump);
    else if (dump->step == STEP_OVER)
        report(dump, dump->result, dump->cause);
    else
        report(dump, KEYDUMP_FAILED, "does not answer");
}

struct keydump *keydump_start(struct server *server, const struct keydump_order *order)
{
    struct keydump *dump = xcalloc(1, sizeof *dump);
    struct dialled dialled = dial_start(server, on_dialled, dump);
    dump->order = *order;
    dump->began_at = clock_now();
    dump->stream = dialled.stream;
    dump->dial = dialled.dial;
    dump->endpoint_hash = dialled.endpoint_hash;
    dump->loop = loop_current();
    dump->timer = loop_timer(on_timer, dump);
    loop_timer_start(dump->timer, order->patience);
    if (dump->stream.socket >= 0) {
        dump->ready = loop_event(dump->stream.socket, EV_WRITE, on_connected, dump);
        event_add(dump->ready, NULL);
    } else if (!dump->dial) {
        end(dump, KEYDUMP_FAILED, "cannot be reached");
    }
    pthread_mutex_lock(&mutex);
    TAILQ_INSERT_TAIL(&dumps, dump, entry);
    pthread_mutex_unlock(&mutex);
    return dump;
}

/* A dump that was asked for keeps its turn until the server answers, so that it is not repeated. */
void keydump_cancel(struct keydump **dump)
{
    if (*dump && (*dump)->step == STEP_KEYS)
        (*dump)->cancelled_at = clock_now();
    else if (*dump)
        dump_free(*dump);
    *dump = NULL;
}

static struct keydump *first_of_this_thread(void)
{
    struct keydump *dump;
    pthread_mutex_lock(&mutex);
    TAILQ_FOREACH (dump, &dumps, entry)
        if (dump->loop == loop_current())
            break;
    pthread_mutex_unlock(&mutex);
    return dump;
}

void keydumps_stop(void)
{
    for (struct keydump *dump; (dump = first_of_this_thread());)
        dump_free(dump);
}
