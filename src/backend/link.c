#include "backend/link.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/abandoned.h"
#include "backend/batch.h"
#include "backend/dial.h"
#include "backend/matcher.h"
#include "backend/timing.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"

enum {
    /* Under this round trip, waiting for the last batch's replies costs less than it saves. */
    NEAR_ROUND_TRIP = 150,
    /* A timeout counts as one failure, and one more for this many calls that it fails. */
    CALLS_PER_FAILURE = 16,
    LARGE_VALUE = 32 << 10,
    GLIMPSE = 2 << 10, /* enough for the line before a large value */
};

struct link {
    struct server *server;
    struct lane *lane;
    struct task flush;
    struct matcher matcher;
    struct outbuf out;

    struct stream stream;
    struct dial *dial; /* that will give the stream, or NULL */
    struct event *readable;
    struct event *writable;
    struct handshake handshake;
    bool wants_dialect;
    bool reached; /* the stream has taken a byte of a call */
    bool proven;  /* the server has answered on it */
    bool expects_large_value;

    struct timing timing;
    uint32_t timeout; /* of the newest call, for scripts */
    struct batch batch;
    struct pins pins;
    LIST_ENTRY(link) entry;
};

static _Thread_local LIST_HEAD(, link) links;
static _Thread_local bool shut_down;
static _Thread_local bool has_backlog;

static void finish_call(struct link *link, struct call *call, enum outcome outcome)
{
    call->outcome = (uint8_t)outcome;
    tally_add(&link->lane->queue_depth, UINT64_MAX);
    if (call->pinned)
        pins_finish(&link->pins, call);
    else
        call->done(call);
}

static bool has_write(const struct call *call)
{
    while (call && !(call->command->traits & TRAIT_WRITES))
        call = call->next;
    return call != NULL;
}

/* All may have run already, so a call must not find what a later one wrote. */
static bool can_be_repeated(const struct call *call)
{
    uint64_t earlier = 0;
    for (; call; call = call->next) {
        const struct command *command = call->command;
        if (call->is_script)
            continue;
        uint64_t keys = command->key_length ? UINT64_C(1) << call->position % 64 : UINT64_MAX;
        if (!(command->traits & TRAIT_REPEATABLE) ||
            (command->traits & TRAIT_WRITES && keys & earlier))
            return false;
        earlier |= keys;
    }
    return true;
}

/* Unless the server itself ended the connection, it may yet run the writes that are on it. */
static void disconnect(struct link *link, bool ended_by_server)
{
    loop_event_free(&link->readable);
    loop_event_free(&link->writable);
    if (!ended_by_server && link->reached && has_write(link->matcher.awaited.head))
        abandoned_watch(link->server, stream_take_socket(&link->stream));
    stream_close(&link->stream);
    dial_cancel(&link->dial);
    tally_add(&link->lane->disconnects, 1);
    link->reached = link->proven = false;
    link->handshake = (struct handshake){.server = link->server};
    matcher_reset(&link->matcher);
    outbuf_clear(&link->out);
}

/* Disconnects, and returns the callers' calls in order. A new connection has scripts of its own. */
static struct call_queue take_calls(struct link *link, bool ended_by_server)
{
    for (struct call *call = link->matcher.awaited.head; call; call = call->next)
        call->sent |= link->reached;
    disconnect(link, ended_by_server);
    struct call_queue calls = {0};
    for (struct call *call; (call = call_queue_pop(&link->matcher.awaited));) {
        if (call->is_script) {
            call->outcome = OUTCOME_CONNECTION;
            call->done(call);
        } else {
            call_queue_push(&calls, call);
        }
    }
    batch_take(&link->batch, &calls);
    return calls;
}

static void fail_calls(struct link *link, struct call_queue calls, enum outcome outcome)
{
    for (struct call *call; (call = call_queue_pop(&calls));) {
        tally_add(&link->lane->errors, 1);
        tally_add(&link->lane->timeouts, outcome == OUTCOME_TIMEOUT);
        finish_call(link, call, outcome);
    }
}

static void fail(struct link *link, enum outcome outcome, const char *cause, bool ended_by_server)
{
    uint64_t waiting = outcome == OUTCOME_TIMEOUT ? tally_get(&link->lane->queue_depth) : 0;
    char words[2 * MATCHER_COMPLAINT_SIZE];
    if (link->matcher.complaint[0]) {
        snprintf(words, sizeof words, "it says \"%s\"", link->matcher.complaint);
        cause =
            strcmp(link->matcher.complaint, DIAL_UNAUTHENTICATED) == 0 ? DIAL_NEEDS_LOGIN : words;
        log_limited("server %s fails: %s", link->server->address.text, cause);
    } else if (outcome == OUTCOME_BAD_REPLY) {
        log_limited("server %s sent a reply that fits no request", link->server->address.text);
    }
    log_debug("server %s: %s", link->server->address.text, cause);
    server_failed(link->server, 1 + (unsigned)(waiting / CALLS_PER_FAILURE), cause);
    fail_calls(link, take_calls(link, ended_by_server), outcome);
}

static void reconnect(struct link *link)
{
    batch_put_back(&link->batch, take_calls(link, true));
    loop_defer(&link->flush);
}

/* `error` is 0 for an orderly close. */
static void on_connection_lost(struct link *link, int error)
{
    bool ended_by_server = error == 0 || error == ECONNRESET || error == EPIPE;
    if (ended_by_server && !link->matcher.complaint[0] &&
        handshake_survives_hangup(&link->handshake)) {
        unsigned hangups = link->handshake.hangups + 1;
        reconnect(link);
        link->handshake.hangups = hangups;
        return;
    }
    /* Servers close idle connections, and a request can cross that on the wire. */
    if (!link->matcher.awaited.head ||
        (ended_by_server && link->proven && can_be_repeated(link->matcher.awaited.head))) {
        reconnect(link);
        return;
    }
    fail(link, OUTCOME_CONNECTION,
         error ? stream_strerror(&link->stream, error) : "it closed the connection",
         ended_by_server);
}

static uint64_t timeout_of(const struct link *link)
{
    return timing_timeout(&link->timing, link->matcher.awaited.head);
}

static uint64_t earliest_deadline(const struct link *link)
{
    const struct call_queue *queues[] = {&link->matcher.awaited, &link->batch.ordered,
                                         &link->batch.gets[0], &link->batch.gets[1]};
    uint64_t earliest = UINT64_MAX;
    for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
        uint64_t deadline = timing_earliest_deadline(link->server, queues[i]->head);
        earliest = MIN(earliest, deadline);
    }
    return earliest;
}

/* What is due by then has not had its time, if this thread has stood still since. */
static void excuse_stall(struct link *link, uint64_t since)
{
    timing_excuse_stall(link->matcher.awaited.head, since);
    timing_excuse_stall(link->batch.ordered.head, since);
    timing_excuse_stall(link->batch.gets[0].head, since);
    timing_excuse_stall(link->batch.gets[1].head, since);
}

static void distrust(struct call *call)
{
    if ((call->command->traits & (TRAIT_READS | TRAIT_WRITES)) == TRAIT_READS && call->reply &&
        !reply_is_error(call->kind))
        call_make_miss(call);
}

static void deliver_replies(struct link *link)
{
    struct call *call = link->matcher.answered.head;
    if (!call)
        return;
    uint64_t now = clock_now();
    timing_note_round_trip(&link->timing, now - call->queued_at);
    if (!link->proven)
        tally_add(&link->lane->connects, 1);
    link->proven = true;
    server_answered(link->server);
    bool is_withheld = ledger_withholds(link->server->ledger);
    while ((call = call_queue_pop(&link->matcher.answered))) {
        histogram_record(&link->lane->latency, now - call->queued_at);
        if (is_withheld)
            distrust(call);
        if (call->kind == REPLY_SERVER_ERROR)
            tally_add(&link->lane->error_replies, 1);
        link->expects_large_value = block_footprint(call->reply) > LARGE_VALUE;
        size_t size = block_footprint(call->reply) + block_footprint(call->value);
        if (size > LARGE_VALUE && !call->is_duplicate)
            timing_note_bulk(&link->timing, link->lane, size);
        finish_call(link, call, OUTCOME_ANSWERED);
    }
}

/* Returns whether more may be waiting. */
static bool read_once(struct link *link)
{
    struct matcher *matcher = &link->matcher;
    size_t missing = matcher->value.missing;
    struct received received;
    /* What is read before a value's length is known has to be copied. */
    size_t limit = link->expects_large_value ? GLIMPSE : LOOP_SCRATCH_SIZE;
    ssize_t result = inflow_read(&matcher->value, &link->stream, limit, &received);
    clock_refresh(); /* after the read: a lease has to cover the moment at which a write ran */
    if (result <= 0) {
        if (result != SOCKET_WOULD_BLOCK)
            on_connection_lost(link, result == SOCKET_CLOSED ? 0 : errno);
        return false;
    }

    tally_add(&link->lane->bytes_read, received.filled + received.rest_length);
    if (missing / PROGRESS_STEP != matcher->value.missing / PROGRESS_STEP)
        timing_note_progress(&link->timing, link->lane);
    const struct call *first = matcher->awaited.head;
    struct span input = {received.rest, received.rest_length};
    bool in_step = matcher_feed(matcher, received.filled, input);
    if (matcher->awaited.head != first) {
        timing_restart(&link->timing, matcher->awaited.head);
        if (!batch_is_empty(&link->batch))
            loop_defer_first(&link->flush);
    }
    deliver_replies(link);
    if (!in_step)
        fail(link, OUTCOME_BAD_REPLY, "its reply fits no request", false);
    return in_step && input.length == limit;
}

static void on_readable(int socket, short what, void *context)
{
    (void)socket, (void)what;
    enum { READS_PER_PASS = 8 };
    for (int reads = 0; reads < READS_PER_PASS; reads++)
        if (!read_once(context))
            return;
    has_backlog = true;
}

static void write_out(struct link *link)
{
    size_t before = link->out.length;
    bool alive = stream_flush(&link->stream, &link->out);
    /* To connect had one timeout, and the first call now gets its own. */
    if (!link->reached && link->out.length < before) {
        link->reached = true;
        link->timing.waiting_since = clock_refresh();
    }
    tally_add(&link->lane->bytes_written, before - link->out.length);
    if (!alive)
        on_connection_lost(link, errno);
    else if (link->out.length > 0)
        event_add(link->writable, NULL);
}

static void on_writable(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct link *link = context;
    const struct call *first = link->matcher.awaited.head;
    clock_refresh();
    if (link->reached && first && block_footprint(first->value) > PROGRESS_STEP)
        timing_note_progress(&link->timing, link->lane);
    write_out(link);
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct link *link = context;
    uint64_t due = link->timing.timer_due;
    link->timing.timer_due = UINT64_MAX;
    /* The connection or the reply may be here already, if it was this thread that stalled. */
    uint64_t deadline = earliest_deadline(link);
    if (clock_refresh() >= MIN(timeout_of(link), deadline) && link->stream.socket >= 0) {
        (link->reached ? on_readable : on_writable)(link->stream.socket, 0, link);
        excuse_stall(link, MIN(due, clock_now()));
        deadline = earliest_deadline(link);
    }
    if (clock_now() >= timeout_of(link)) {
        fail(link, OUTCOME_TIMEOUT,
             link->dial ? dial_describe_delay(link->dial) : "it does not answer in time", false);
    } else if (clock_now() >= deadline) {
        /* It does answer, so it is not down. Only a new connection can skip the queue. */
        log_limited("server %s is too slow for its queue of %" PRIu64 " requests, which have "
                    "passed their deadline",
                    link->server->address.text, tally_get(&link->lane->queue_depth));
        fail_calls(link, take_calls(link, false), OUTCOME_TIMEOUT);
    } else {
        timing_wake_by(&link->timing, MIN(timeout_of(link), deadline));
    }
}

static void use_stream(struct link *link, struct stream stream)
{
    link->stream = stream;
    link->readable = loop_event(stream.socket, EV_READ | EV_PERSIST, on_readable, link);
    link->writable = loop_event(stream.socket, EV_WRITE, on_writable, link);
    stream_watch(&link->stream, link->readable);
}

/* The calls have waited in the output. */
static void on_dialled(void *context, struct stream stream, const char *cause)
{
    struct link *link = context;
    link->dial = NULL;
    if (cause) {
        fail(link, OUTCOME_CONNECTION, cause, true);
        return;
    }
    use_stream(link, stream);
    write_out(link);
}

static bool connect_link(struct link *link)
{
    struct dialled dialled = dial_start(link->server, loop_base(), on_dialled, link);
    link->handshake.endpoint_version = dialled.endpoint_version;
    link->timing.best_round_trip = UINT64_MAX;
    link->dial = dialled.dial;
    if (dialled.stream.socket >= 0)
        use_stream(link, dialled.stream);

    if (dialled.endpoint_version == 0) {
        fail(link, OUTCOME_CONNECTION, "its name does not resolve", true);
    } else if (!server_is_admitted(link->server) &&
               link->lane != server_janitor_lane(link->server)) {
        /* Its name has moved since these calls were routed, maybe to another pool's server. */
        fail_calls(link, take_calls(link, true), OUTCOME_DOWN);
    } else if (dialled.stream.socket >= 0 || dialled.dial) {
        return true;
    } else if (errno == EMFILE || errno == ENFILE) {
        /* Not the server's fault. */
        log_limited("cannot connect to %s: %s", link->server->address.text, strerror(errno));
        fail_calls(link, take_calls(link, true), OUTCOME_CONNECTION);
    } else {
        fail(link, OUTCOME_CONNECTION, strerror(errno), true);
    }
    return false;
}

static bool is_too_new(const struct command *command, enum dialect dialect)
{
    if (dialect != DIALECT_EARLY_META)
        return command->traits & TRAIT_META && dialect != DIALECT_META;
    /* A client's own meta command fares as it would without the proxy. */
    if (command->verb == VERB_MD)
        return command->traits & TRAIT_COMPARES && command->traits & (TRAIT_OWN | TRAIT_BINARY);
    return command->traits & TRAIT_OWN && (command->verb == VERB_MG || command->verb == VERB_MS);
}

/* OUTCOME_ANSWERED for a call that may be sent. */
static enum outcome find_refusal(const struct link *link, struct call *call, bool is_confirmed)
{
    /* Its name has moved since the call was routed. The janitor's polls tell where it leads. */
    if (!is_confirmed && call->command->traits & (TRAIT_READS | TRAIT_WRITES))
        return OUTCOME_DOWN;
    return !is_too_new(call->command, link->handshake.dialect) || call_make_classic(call)
               ? OUTCOME_ANSWERED
               : OUTCOME_TOO_OLD;
}

/* Empties the batch onto `calls`, but for those that must not be sent, which go onto `refused`. */
static void take_batch(struct link *link, struct call_queue *calls, struct call_queue *refused)
{
    bool is_confirmed = server_is_confirmed(link->server);
    if (is_confirmed && (!link->batch.has_meta || link->handshake.dialect == DIALECT_META)) {
        batch_take(&link->batch, calls);
        return;
    }
    struct call_queue all = {0};
    batch_take(&link->batch, &all);
    for (struct call *call; (call = call_queue_pop(&all));) {
        call->outcome = (uint8_t)find_refusal(link, call, is_confirmed);
        call_queue_push(call->outcome == OUTCOME_ANSWERED ? calls : refused, call);
    }
}

static void send_calls(struct link *link, struct call_queue calls)
{
    bool busy = link->matcher.awaited.head != NULL;
    bool blocked = link->out.length > 0;
    batch_write(calls.head, handshake_time(&link->handshake), &link->out);
    call_queue_join(&link->matcher.awaited, &calls);
    if (!blocked && !link->dial)
        write_out(link);
    if (!busy) {
        /* Or a stall of this thread before the write would count as the server's. */
        clock_refresh();
        timing_restart(&link->timing, link->matcher.awaited.head);
    }
}

static void flush(struct task *task)
{
    struct link *link = CONTAINER_OF(task, struct link, flush);
    struct handshake *handshake = &link->handshake;
    if (shut_down)
        fail_calls(link, take_calls(link, true), OUTCOME_DOWN);
    bool busy = link->matcher.awaited.head != NULL;
    bool moved = handshake->endpoint_version != link->server->endpoint_version;
    bool gains_by_waiting = link->timing.best_round_trip < NEAR_ROUND_TRIP;
    if (batch_is_empty(&link->batch) || handshake->is_asking ||
        (busy && (moved || gains_by_waiting)))
        return;
    if (moved && (link->stream.socket >= 0 || link->dial))
        disconnect(link, false);
    if (link->stream.socket < 0 && !link->dial && !connect_link(link))
        return;
    enum question question = handshake_next_question(
        handshake, link->batch.has_meta || link->wants_dialect, link->batch.needs_clock);
    if (question != QUESTION_NONE && busy) /* a hang-up would lose the replies that are owed */
        return;

    struct call_queue calls = {0};
    struct call_queue refused = {0};
    if (question != QUESTION_NONE)
        call_queue_push(&calls, handshake_ask(handshake, question, link->timeout));
    else
        take_batch(link, &calls, &refused);
    send_calls(link, calls);
    for (struct call *call; (call = call_queue_pop(&refused));)
        finish_call(link, call, call->outcome);
}

static struct link *link_new(struct server *server, struct lane *lane)
{
    struct link *link = xcalloc(1, sizeof *link);
    link->server = server;
    link->lane = lane;
    link->flush.run = flush;
    link->handshake.server = server;
    STAILQ_INIT(&link->pins);
    link->stream = STREAM_CLOSED;
    link->timing = (struct timing){.timer = loop_timer(on_timer, link), .timer_due = UINT64_MAX};
    LIST_INSERT_HEAD(&links, link, entry);
    return link;
}

static inline struct lane *lane_with_link(struct server *server)
{
    struct lane *lane = &server->lanes[loop_index()];
    if (!lane->link)
        lane->link = link_new(server, lane);
    return lane;
}

enum dialect link_dialect(const struct server *server)
{
    const struct link *link = server->lanes[loop_index()].link;
    return link ? link->handshake.dialect : DIALECT_UNKNOWN;
}

void link_learn_dialect(struct server *server)
{
    lane_with_link(server)->link->wants_dialect = true;
}

void link_send(struct server *server, struct call *call)
{
    struct lane *lane = lane_with_link(server);
    call->queued_at = clock_now();
    call->sent = call->ends_line = false;
    tally_add(&lane->requests, 1);
    tally_add(&lane->queue_depth, 1);
    lane->link->timeout = call->timeout;
    if (call->deadline)
        timing_wake_by(&lane->link->timing, call->deadline);
    batch_add(&lane->link->batch, call);
    loop_defer_first(&lane->link->flush); /* the server then works while clients get replies */
}

bool links_take_backlog(void)
{
    bool had_backlog = has_backlog;
    has_backlog = false;
    return had_backlog;
}

void links_seal(void)
{
    struct link *link;
    LIST_FOREACH (link, &links, entry)
        batch_seal(&link->batch);
}

void links_pin_writes(lock_finder *find_lock)
{
    struct link *link;
    LIST_FOREACH (link, &links, entry) {
        pins_add(&link->pins, link->server, link->matcher.awaited.head, find_lock);
        pins_add(&link->pins, link->server, link->batch.ordered.head, find_lock);
    }
}

void links_shut_down(void)
{
    struct link *link;
    shut_down = true;
    LIST_FOREACH (link, &links, entry)
        loop_defer(&link->flush);
}

void link_close(struct server *server)
{
    struct link *link = server->lanes[loop_index()].link;
    if (!link)
        return;
    link->lane->link = NULL;
    LIST_REMOVE(link, entry);
    loop_cancel(&link->flush);
    fail_calls(link, take_calls(link, true), OUTCOME_DOWN);
    abandoned_forget(server);
    event_free(link->timing.timer);
    free(link);
}
