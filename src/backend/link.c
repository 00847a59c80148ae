#include "backend/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "backend/abandoned.h"
#include "backend/batch.h"
#include "backend/matcher.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "net/socket.h"

enum {
    /* Under this round trip, waiting for the last batch's replies costs less than it saves. */
    NEAR_ROUND_TRIP = 150,
    /* A timeout counts as one failure, and one more for this many calls that it fails. */
    CALLS_PER_FAILURE = 16,
    /* Each step of this size through a large value renews the deadline. */
    PROGRESS_STEP = 1 << 20,
};

struct link {
    struct server *server;
    struct lane *lane;
    struct task flush;
    struct matcher matcher;
    struct outbuf out;

    int socket; /* or -1 */
    struct event *readable;
    struct event *writable;
    unsigned endpoint_version;
    bool reached; /* the socket has taken a byte */
    bool proven;  /* the server has answered on it */
    uint64_t best_round_trip;

    /* The first awaited call is timed from when the one before it was answered. */
    uint64_t waiting_since;
    struct event *timer;
    uint64_t timer_due; /* or UINT64_MAX */

    struct batch batch;
    LIST_ENTRY(link) entry;
};

static _Thread_local LIST_HEAD(, link) links;
static _Thread_local bool shut_down;

static void finish_call(struct link *link, struct call *call, enum outcome outcome)
{
    call->outcome = (uint8_t)outcome;
    tally_add(&link->lane->queue_depth, UINT64_MAX);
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
        abandoned_watch(link->server, link->socket);
    else if (link->socket >= 0)
        close(link->socket);
    link->socket = -1;
    link->reached = link->proven = false;
    matcher_reset(&link->matcher);
    outbuf_clear(&link->out);
}

static struct call_queue take_calls(struct link *link, bool ended_by_server)
{
    for (struct call *call = link->matcher.awaited.head; call; call = call->next)
        call->sent |= link->reached;
    disconnect(link, ended_by_server);
    struct call_queue calls = {0};
    call_queue_join(&calls, &link->matcher.awaited);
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
    log_debug("server %s: %s", link->server->address.text, cause);
    server_failed(link->server, 1 + (unsigned)(waiting / CALLS_PER_FAILURE), cause);
    fail_calls(link, take_calls(link, ended_by_server), outcome);
}

/* `error` is 0 for an orderly close. */
static void on_connection_lost(struct link *link, int error)
{
    bool ended_by_server = error == 0 || error == ECONNRESET || error == EPIPE;
    /* Servers close idle connections, and a request can cross that on the wire. */
    if (!link->matcher.awaited.head ||
        (ended_by_server && link->proven && can_be_repeated(link->matcher.awaited.head))) {
        struct call_queue again = take_calls(link, true);
        link->batch.ordered = again;
        loop_defer(&link->flush);
        return;
    }
    fail(link, OUTCOME_CONNECTION, error ? strerror(error) : "it closed the connection",
         ended_by_server);
}

static uint64_t deadline_of(const struct link *link)
{
    const struct call *first = link->matcher.awaited.head;
    return first ? link->waiting_since + first->timeout : UINT64_MAX;
}

/* The timer is left to fire early rather than moved for every reply. */
static void watch_deadline(struct link *link)
{
    uint64_t deadline = deadline_of(link);
    if (deadline < link->timer_due) {
        link->timer_due = deadline;
        loop_timer_start(link->timer, deadline - MIN(deadline, clock_now()));
    }
}

static void deliver_replies(struct link *link)
{
    struct call *call = link->matcher.answered.head;
    if (!call)
        return;
    uint64_t now = clock_now();
    link->best_round_trip = MIN(link->best_round_trip, now - call->queued_at);
    link->waiting_since = now;
    link->proven = true;
    server_answered(link->server);
    while ((call = call_queue_pop(&link->matcher.answered))) {
        histogram_record(&link->lane->latency, now - call->queued_at);
        finish_call(link, call, OUTCOME_ANSWERED);
    }
    watch_deadline(link);
    if (!link->matcher.awaited.head && !batch_is_empty(&link->batch))
        loop_defer(&link->flush);
}

/* Returns whether more may be waiting. */
static bool read_once(struct link *link)
{
    char *scratch = loop_scratch();
    struct iovec gap = matcher_gap(&link->matcher);
    ssize_t result =
        gap.iov_len ? socket_read_two(link->socket, gap, (struct iovec){scratch, LOOP_SCRATCH_SIZE})
                    : socket_read(link->socket, scratch, LOOP_SCRATCH_SIZE);
    if (result <= 0) {
        if (result != SOCKET_WOULD_BLOCK)
            on_connection_lost(link, result == SOCKET_CLOSED ? 0 : errno);
        return false;
    }

    size_t filled = MIN((size_t)result, gap.iov_len);
    if (gap.iov_len / PROGRESS_STEP != (gap.iov_len - filled) / PROGRESS_STEP)
        link->waiting_since = clock_now();
    struct span input = {scratch, (size_t)result - filled};
    bool in_step = matcher_feed(&link->matcher, filled, input);
    deliver_replies(link);
    if (!in_step) {
        log_limited("server %s sent a reply that fits no request", link->server->address.text);
        fail(link, OUTCOME_BAD_REPLY, "its reply fits no request", false);
    }
    return in_step && input.length == LOOP_SCRATCH_SIZE;
}

static void on_readable(int socket, short what, void *context)
{
    (void)socket, (void)what;
    enum { READS_PER_PASS = 4 };
    clock_refresh();
    for (int reads = 1; read_once(context) && reads < READS_PER_PASS;)
        reads++;
}

static void write_out(struct link *link)
{
    size_t before = link->out.length;
    bool alive = socket_flush(link->socket, &link->out);
    link->reached |= link->out.length < before;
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
        link->waiting_since = clock_now();
    write_out(link);
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct link *link = context;
    link->timer_due = UINT64_MAX;
    /* The reply may be here already, if it was this thread that stalled. */
    if (clock_refresh() >= deadline_of(link))
        read_once(link);
    if (clock_now() >= deadline_of(link))
        fail(link, OUTCOME_TIMEOUT, "it does not answer in time", false);
    watch_deadline(link);
}

static bool connect_link(struct link *link)
{
    struct endpoint endpoint;
    link->endpoint_version = server_get_endpoint(link->server, &endpoint);
    if (link->endpoint_version == 0) {
        fail(link, OUTCOME_CONNECTION, "its name does not resolve", true);
        return false;
    }
    link->socket = socket_connect(&endpoint);
    if (link->socket < 0 && (errno == EMFILE || errno == ENFILE)) {
        /* Not the server's fault. */
        log_limited("cannot connect to %s: %s", link->server->address.text, strerror(errno));
        fail_calls(link, take_calls(link, true), OUTCOME_CONNECTION);
    } else if (link->socket < 0) {
        fail(link, OUTCOME_CONNECTION, strerror(errno), true);
    } else {
        link->readable = loop_event(link->socket, EV_READ | EV_PERSIST, on_readable, link);
        link->writable = loop_event(link->socket, EV_WRITE, on_writable, link);
        link->best_round_trip = UINT64_MAX;
        event_add(link->readable, NULL);
    }
    return link->socket >= 0;
}

static void flush(struct task *task)
{
    struct link *link = CONTAINER_OF(task, struct link, flush);
    if (shut_down)
        fail_calls(link, take_calls(link, true), OUTCOME_DOWN);
    bool busy = link->matcher.awaited.head != NULL;
    bool moved = link->endpoint_version != link->server->endpoint_version;
    if (batch_is_empty(&link->batch) ||
        (busy && (moved || link->best_round_trip < NEAR_ROUND_TRIP)))
        return;
    if (moved)
        disconnect(link, false);
    if (link->socket < 0 && !connect_link(link))
        return;

    bool blocked = link->out.length > 0;
    struct call_queue calls = {0};
    batch_take(&link->batch, &calls);
    batch_write(calls.head, &link->out);
    call_queue_join(&link->matcher.awaited, &calls);
    if (!busy) {
        link->waiting_since = clock_now();
        watch_deadline(link);
    }
    if (!blocked)
        write_out(link);
}

static struct link *link_new(struct server *server, struct lane *lane)
{
    struct link *link = xcalloc(1, sizeof *link);
    link->server = server;
    link->lane = lane;
    link->flush.run = flush;
    link->socket = -1;
    link->timer = loop_timer(on_timer, link);
    link->timer_due = UINT64_MAX;
    LIST_INSERT_HEAD(&links, link, entry);
    return link;
}

void link_send(struct server *server, struct call *call)
{
    struct lane *lane = &server->lanes[loop_index()];
    if (!lane->link)
        lane->link = link_new(server, lane);
    call->queued_at = clock_now();
    call->sent = false;
    tally_add(&lane->requests, 1);
    tally_add(&lane->queue_depth, 1);
    batch_add(&lane->link->batch, call);
    loop_defer(&lane->link->flush);
}

void links_seal(void)
{
    struct link *link;
    LIST_FOREACH (link, &links, entry)
        batch_seal(&link->batch);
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
    event_free(link->timer);
    free(link);
}
