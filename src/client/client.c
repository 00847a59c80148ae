#include "client/client.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "client/sampler.h"
#include "client/unwritten.h"
#include "route/listing.h"
#include "trace/hosts.h"
#include "trace/trace.h"

/* How long replies wait for the rest of their burst, so that one write carries them all. */
#define BURST_PATIENCE (5 * MILLISECOND)
#define JOURNAL_PATIENCE (MILLISECOND / 4)
#define CLOSING_INTERVAL (200 * MILLISECOND)
enum { WORTH_WRITING = PRESSURE_FLOOR }; /* at this much, the next request may wait for it to go */

static _Thread_local struct {
    struct client_list all;
    struct client_list delayed;
    struct client *cursor; /* the next of a walk */
    struct event *patience;
    struct event *journal_patience;
} clients;

_Atomic size_t connection_counts[THREADS_MAX];
_Thread_local struct client_activity client_activity = {.window = 1};

static void set_reading(struct client *client, bool reading)
{
    if (reading && !client->reading)
        stream_watch(&client->stream, client->readable);
    else if (!reading && client->reading)
        event_del(client->readable);
    client->reading = reading;
}

static void set_delayed(struct client *client, bool delayed)
{
    if (delayed && !client->delayed) {
        if (!evtimer_pending(clients.patience, NULL))
            loop_timer_start(clients.patience, BURST_PATIENCE);
        LIST_INSERT_HEAD(&clients.delayed, client, delayed_entry);
    } else if (!delayed && client->delayed) {
        LIST_REMOVE(client, delayed_entry);
    }
    client->delayed = delayed;
}

static void on_patience_spent(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    for (struct client *client; (client = LIST_FIRST(&clients.delayed));) {
        set_delayed(client, false);
        client->overdue = true;
        loop_defer(&client->service);
    }
}

static void report_memory(struct client *client)
{
    struct intake *intake = &client->intake;
    size_t buffered = block_footprint(client->input) + stream_footprint(&client->stream);
    bool sending = intake->state == INTAKE_VALUE ||
                   (buffered > 0 && intake->state == INTAKE_LINE && !intake->paused);
    bool is_held_back = intake->limiter && intake->limiter->until;
    if (is_held_back || intake->throttle.account.parked)
        pressure_note_parked(&intake->throttle.account, is_held_back ? buffered : 0);
    throttle_report(&intake->throttle, buffered, client->blocked || sending);
}

void connection_note_closed(uint32_t space)
{
    tally_add(&counters_for_space(space)->clients_closed, 1);
    connection_counts[loop_index()]--;
    tally_add(&thread_counters->gauges[GAUGE_CLIENTS], UINT64_MAX);
}

void client_close(struct client *client, const char *cause)
{
    if (client->stream.socket < 0)
        return;
    trace_note_departure(&client->intake.peer, &client->meter, cause);
    hosts_note_closed(&client->intake.peer, &client->meter);
    loop_event_free(&client->readable);
    loop_event_free(&client->writable);
    loop_event_free(&client->closing);
    stream_close(&client->stream);
    client->write_failed = true;
    client->blocked = false;
    set_delayed(client, false);
    intake_end(&client->intake);
    block_release(&client->input);
    outbuf_clear(&client->intake.throttle.out);
    throttle_give_up(&client->intake.throttle);
    pressure_end_turn(&client->intake.throttle.account);
    report_memory(client);
    loop_defer(&client->service);
    connection_note_closed(client->intake.throttle.sequence.space);
}

static void take_in_buffered(struct client *client)
{
    struct block *input = client->input;
    struct span text = input ? block_span(input) : (struct span){"", 0};
    size_t taken = intake_feed(&client->intake, text);
    if (taken == text.length)
        block_release(&client->input);
    else if (input)
        input->start += taken;
}

/* An idle client holds no buffer: only what cannot be taken in at once is kept. */
static void take_in(struct client *client, struct span input)
{
    if (client->input) {
        block_append(&client->input, input.start, input.length);
        take_in_buffered(client);
    } else {
        input = span_after(input, intake_feed(&client->intake, input));
        if (input.length > 0)
            client->input = block_copy(input.start, input.length);
    }
    struct sequence *sequence = &client->intake.throttle.sequence;
    if (sequence->head)
        sequence->tail->ends_burst = true;
}

static inline void take_input(struct client *client, struct received received)
{
    uint64_t length = received.filled + received.rest_length;
    /* This input may follow a write that another worker has routed by a newer snapshot. */
    view_catch_up();
    count_in(client->intake.throttle.sequence.counters, COUNTER_BYTES_READ, length);
    meter_note_input(&client->meter, length);
    client_activity.reads++;
    client_activity.clients += client->heard_in != client_activity.window;
    client->heard_in = client_activity.window;
    if (received.filled > 0)
        intake_note_filled(&client->intake, received.filled);
    take_in(client, (struct span){received.rest, received.rest_length});
}

static void on_readable(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct client *client = context;
    struct intake *intake = &client->intake;
    if (intake->paused || (intake->state == INTAKE_ENDED && !client->lingering)) {
        set_reading(client, false);
        return;
    }
    /* What cannot be taken in at once stays in memory, so read less when that is short. */
    struct received received;
    ssize_t result = inflow_read(&intake->value, &client->stream, pressure_share() / 2, &received);
    clock_refresh(); /* after the read, or a stall could pass off an old lease as running */
    if (result == SOCKET_WOULD_BLOCK || (result > 0 && client->lingering)) {
        report_memory(client); /* TLS may have taken part of a record */
        return;
    }
    if (result <= 0) {
        client->at_end = true;
        intake_end(intake);
    } else {
        take_input(client, received);
    }
    report_memory(client);
    if (intake->state == INTAKE_ENDED)
        loop_defer(&client->service);
}

static void retry_writing(struct client *client)
{
    client->blocked = false;
    client->overdue = true;
    loop_defer(&client->service);
}

static void on_writable(int socket, short what, void *context)
{
    (void)socket, (void)what;
    clock_refresh();
    retry_writing(context);
}

/* Returns whether a burst has ended. */
static inline bool collect_replies(struct client *client)
{
    struct throttle *throttle = &client->intake.throttle;
    if (misswait_applies(client->misswait)) {
        if (!client->misswait)
            client->misswait = misswait_new(&client->service);
        misswait_review(client->misswait, throttle, !client->closing && !throttle->given_up,
                        client->intake.paused);
    }
    unsigned before = throttle->sequence.length;
    sampler_offer(throttle, &client->intake.peer);
    bool burst_ended = reply_writer_collect(&client->writer, &client->intake);
    client->meter.requests += before - throttle->sequence.length;
    return burst_ended;
}

static void write_replies(struct client *client)
{
    struct outbuf *out = &client->intake.throttle.out;
    bool is_held = unwritten_holds(&client->intake.throttle.sequence);
    bool burst_ended = !is_held && collect_replies(client);
    bool due = burst_ended || client->overdue || out->length >= WORTH_WRITING;
    client->overdue = false;
    if (due && !client->blocked && !client->write_failed) {
        size_t before = out->length;
        client->write_failed = !stream_flush(&client->stream, out);
        count_in(client->intake.throttle.sequence.counters, COUNTER_BYTES_WRITTEN,
                 before - out->length);
        client->meter.bytes_out += before - out->length;
        client->blocked = out->length > 0 && !client->write_failed;
    }
    if (client->write_failed)
        outbuf_clear(out);
    if (client->blocked) {
        if (!client->writable)
            client->writable = loop_event(client->stream.socket, EV_WRITE, on_writable, client);
        event_add(client->writable, NULL);
    }
    set_delayed(client, is_held || (out->length > 0 && !client->blocked));
    if (is_held && !evtimer_pending(clients.journal_patience, NULL))
        loop_timer_start(clients.journal_patience, JOURNAL_PATIENCE);
}

static const char *cause_of_end(const struct client *client)
{
    if (client->intake.end_cause)
        return client->intake.end_cause;
    if (client->write_failed)
        return "its connection has failed";
    return client->intake.allowance != SIZE_MAX ? "it was drained" : "it has hung up";
}

static void on_closing_due(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct client *client = context;
    struct intake *intake = &client->intake;
    clock_refresh();
    if (client->lingering && !socket_in_transit(client->stream.socket)) {
        client_close(client, cause_of_end(client));
    } else if (intake->state == INTAKE_LINE && !intake->paused && !stream_unread(&client->stream)) {
        intake_end(intake); /* half a line is not a request */
        loop_defer(&client->service);
    }
}

static void watch_closing(struct client *client)
{
    if (!client->closing)
        client->closing = loop_event(-1, EV_PERSIST, on_closing_due, client);
    loop_timer_start(client->closing, CLOSING_INTERVAL);
}

/* Input that meets a closed socket resets the connection, which destroys replies in transit. */
static void finish(struct client *client)
{
    if (client->at_end || client->write_failed ||
        (!client->lingering && !stream_unread(&client->stream) &&
         !socket_in_transit(client->stream.socket))) {
        client_close(client, cause_of_end(client));
    } else if (!client->lingering) {
        client->lingering = true;
        watch_closing(client);
        block_release(&client->input);
        stream_finish_writing(&client->stream);
        set_reading(client, true);
    }
}

static void service(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, service);
    struct intake *intake = &client->intake;
    struct throttle *throttle = &intake->throttle;
    write_replies(client);
    if (client->stream.socket < 0 && !throttle->sequence.head) {
        report_memory(client);
        if (clients.cursor == client)
            clients_walk_next();
        LIST_REMOVE(client, entry);
        free(intake->limiter);
        free(client->misswait);
        free(client);
        return;
    }
    if (client->held)
        return;
    if (intake->limiter && intake->limiter->nap.was_long &&
        limiter_is_abandoned(intake->limiter, client->stream.socket)) {
        count_one(COUNTER_DROPPED_RULE);
        client_close(client, "it has hung up while a rule held it back");
    }

    if (client->write_failed)
        throttle_give_up(throttle);
    else if (!misswait_is_waiting(client->misswait))
        throttle_resume(throttle);
    if (client->stream.socket >= 0 && (intake->paused || intake->allowance != SIZE_MAX))
        take_in_buffered(client);
    report_memory(client);
    if (intake->state != INTAKE_ENDED && !intake->paused)
        set_reading(client, true);
    else if (intake->state == INTAKE_ENDED && !throttle->sequence.head && throttle->out.length == 0)
        finish(client);
}

static void on_finished(struct request *request)
{
    struct client *client =
        CONTAINER_OF(request->sequence, struct client, intake.throttle.sequence);
    loop_defer(&client->service);
    if (listing_needs_hangup(request))
        client_drain(client);
    if (client->intake.limiter && client->intake.limiter->has_byte_limit)
        limiter_note_reply(client->intake.limiter, request);
    throttle_note_finished(&client->intake.throttle, request);
}

static struct outbuf *open_output(struct sequence *sequence)
{
    struct client *client = CONTAINER_OF(sequence, struct client, intake.throttle.sequence);
    loop_defer(&client->service);
    return client->write_failed ? NULL : &client->intake.throttle.out;
}

static struct client *owner_of(struct account *account)
{
    return CONTAINER_OF(account, struct client, intake.throttle.account);
}

static void on_turn(struct account *account)
{
    loop_defer(&owner_of(account)->service);
}

static void on_evicted(struct account *account, size_t weight)
{
    struct client *client = owner_of(account);
    if (account->parked)
        log_limited("at memory_limit: closing a client (%s) that holds %zu bytes while a rule "
                    "holds it back",
                    peer_name(&client->intake.peer).text, weight);
    else
        log_limited(
            "at memory_limit: closing a client (%s) that holds %zu bytes, and has neither read "
            "nor sent any for %u s",
            peer_name(&client->intake.peer).text, weight, (unsigned)(account->idle / SECOND));
    client_close(client, "it had stopped, at memory_limit");
}

static bool is_idle(struct account *account)
{
    struct client *client = owner_of(account);
    size_t in_transit = socket_in_transit(client->stream.socket);
    bool moved = client->progress != meter_bytes(&client->meter) - in_transit;
    client->progress = meter_bytes(&client->meter) - in_transit;
    /*
     * A unix socket shows a slow reader's progress only by taking more. The share may have grown.
     */
    if (client->blocked)
        retry_writing(client);
    return !moved && (account->awaited || in_transit > 0);
}

static void review_pool(struct client *client)
{
    uint32_t space = client->intake.throttle.sequence.space;
    if (space == 0 || client->closing)
        return;
    view_catch_up();
    if (!layout_pool_in_space(current_view->layout, space))
        client_drain(client);
}

void clients_review_pools(void)
{
    struct client *client;
    LIST_FOREACH (client, &clients.all, entry)
        review_pool(client);
}

struct client *client_open(struct newcomer newcomer)
{
    struct client *client = xcalloc(1, sizeof *client);
    intake_init(&client->intake, newcomer_peer(&newcomer), newcomer.space, on_finished);
    client->intake.throttle.sequence.open_output = open_output;
    client->intake.socket = newcomer.stream.socket;
    client->intake.destination = newcomer.origin.destination;
    client->meter = meter_start();
    client->stream = newcomer.stream;
    client->login = newcomer.login.number;
    client->intake.throttle.sequence.requester.login = client->login;
    client->intake.resume = &client->service;
    client->cohort = newcomer.cohort;
    client->service.run = service;
    client->readable = loop_event(client->stream.socket, EV_READ | EV_PERSIST, on_readable, client);
    LIST_INSERT_HEAD(&clients.all, client, entry);
    trace_note_arrival(&client->intake.peer, client->login);
    set_reading(client, true);
    /* Its first request is often here already. */
    event_active(client->readable, EV_READ, 0);
    if (newcomer.input) {
        take_input(client,
                   (struct received){0, newcomer.input->start, block_length(newcomer.input)});
        block_release(&newcomer.input);
        loop_defer(&client->service);
    }
    review_pool(client);
    return client;
}

void client_hold(struct client *client)
{
    client->held = true;
    limiter_stop(client->intake.limiter);
    set_reading(client, false);
}

void client_resume(struct client *client)
{
    client->intake.paused =
        true; /* so that what it brought is taken in before the socket is read */
    retry_writing(client);
}

void client_drain(struct client *client)
{
    if (client->stream.socket < 0)
        return;
    client->intake.allowance =
        stream_unread(&client->stream) + (client->input ? block_length(client->input) : 0);
    watch_closing(client);
    loop_defer(&client->service);
}

void clients_start(void)
{
    static const struct account_hooks hooks = {
        .wake = on_turn, .evict = on_evicted, .is_idle = is_idle};
    pressure_start(&hooks);
    clients.patience = loop_timer(on_patience_spent, NULL);
    clients.journal_patience = loop_timer(on_patience_spent, NULL);
}

void clients_stop(void)
{
    loop_event_free(&clients.patience);
    loop_event_free(&clients.journal_patience);
    misswaits_stop();
    naps_stop();
}

const struct client_list *clients_all(void)
{
    return &clients.all;
}

void clients_walk_begin(void)
{
    clients.cursor = LIST_FIRST(&clients.all);
}

const struct client *clients_walk_next(void)
{
    const struct client *client = clients.cursor;
    if (client)
        clients.cursor = LIST_NEXT(client, entry);
    return client;
}
