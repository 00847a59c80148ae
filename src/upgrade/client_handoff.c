#include "upgrade/client_handoff.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "upgrade/client_state.h"
#include "client/preauth.h"
#include "map/rounds.h"
#include "map/sweep.h"
#include "route/listing.h"
#include "client/acceptor.h"

#define POLL_INTERVAL (2 * MILLISECOND)
#define CLIENT_PATIENCE SECOND
#define JOB_PATIENCE (25 * MILLISECOND) /* for one that no client waits for */
#define FIRST_REQUEST_PATIENCE (500 * MILLISECOND)

enum standing { STANDING_CLIENT, STANDING_DRAINING, STANDING_GUEST, STANDING_TLS_GUEST };

/* A connection, as the upgrade state has it. */
struct packed {
    struct newcomer newcomer;
    int listener; /* as the earlier program knew it */
    enum standing standing;
    struct span client_state;
};

struct traveller {
    struct task task;
    struct packed packed;
    bool welcome; /* unless its port now serves other keys, or has turned to TLS */
};

static _Atomic unsigned threads_with_requests;

/* All threads pack into one encoder, so that nothing is copied once more to join them. */
static struct {
    pthread_mutex_t mutex;
    bool has_measured;
    size_t free_memory; /* before the first client was packed */
} packing = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local struct {
    struct event *poll;
    bool is_janitor;
    void (*on_prepared)(void); /* NULL once step 1 is over */
} client_handoff;

/* One that lingers has said all that it had to, and can wait for its peer without TLS. */
static bool needs_tls(const struct client *client)
{
    return client->stream.socket >= 0 && client->stream.tls && !client->lingering;
}

/* Its first request is on the way, and few libraries retry on a connection that is new. */
static bool has_just_come(const struct client *client)
{
    return client->meter.bytes_in == 0 &&
           clock_now() < client->meter.opened_at + FIRST_REQUEST_PATIENCE;
}

/* Returns whether any remain. */
static bool drain_tls_clients(void)
{
    bool remain = preauth_has_sessions();
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry) {
        if (needs_tls(client) && !client->closing && !has_just_come(client))
            client_drain(client);
        remain |= needs_tls(client);
    }
    return remain;
}

static bool clients_are_ready(void)
{
    const struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        if (!client_state_is_ready(client))
            return false;
    return true;
}

/* A job may go on after its client has been answered, and holds the view until it ends. */
static bool is_at_rest(void)
{
    return current_view->users == 1 && clients_are_ready();
}

static void on_poll(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    if (client_handoff.on_prepared &&
        (client_handoff.is_janitor ? is_at_rest() : !drain_tls_clients())) {
        client_handoff.on_prepared();
        client_handoff.on_prepared = NULL;
    }
}

void client_handoff_prepare(bool is_janitor, void (*done)(void))
{
    client_handoff.is_janitor = is_janitor;
    client_handoff.on_prepared = done;
    threads_with_requests++;
    if (is_janitor)
        sweeps_halt();
    preauth_hold_handshakes();
    client_handoff.poll = loop_event(-1, EV_PERSIST, on_poll, NULL);
    loop_timer_start(client_handoff.poll, POLL_INTERVAL);
    on_poll(-1, 0, NULL);
}

/* Empties `client_state`. */
static void pack_connection(struct encoder *out, const struct newcomer *connection,
                            enum standing standing, struct encoder *client_state)
{
    fcntl(connection->stream.socket, F_SETFD, 0);
    encode_number(out, (unsigned)connection->stream.socket);
    encode_number(out, (unsigned)(acceptor_socket_of(connection->entrance) + 1));
    encode_number(out, connection->space);
    encode_number(out, connection->login);
    encode_number(out, standing);
    encode_bytes(out, encoder_span(client_state));
    encoder_free(client_state);
}

static void pack_guest(struct absentee guest, void *out)
{
    struct encoder client_state = {0};
    encode_number(&client_state, guest.owes_login);
    encode_number(&client_state, guest.owes_certificate);
    encode_number(&client_state, guest.login.guesses);
    encode_number(&client_state, guest.login.begun);
    encode_number(&client_state, guest.login.is_binary);
    client_state_pack_block(&client_state, guest.newcomer.input);
    block_release(&guest.newcomer.input);
    pthread_mutex_lock(&packing.mutex);
    pack_connection(out, &guest.newcomer, guest.tls ? STANDING_TLS_GUEST : STANDING_GUEST,
                    &client_state);
    pthread_mutex_unlock(&packing.mutex);
}

static struct newcomer connection_of(const struct client *client)
{
    return (struct newcomer){.stream = client->stream,
                             .space = client->intake.throttle.sequence.space,
                             .entrance = client->entrance,
                             .login = client->login};
}

/* Buffers may have grown since the upgrade was found to fit. Then one client goes, and not all. */
static bool fits(const struct encoder *out, const struct client *client)
{
    size_t held = throttle_held(&client->intake.throttle) + block_footprint(client->input);
    size_t needed = (CLIENT_HANDOFF_COPIES - 1) * out->length + CLIENT_HANDOFF_COPIES * held;
    if (held <= PRESSURE_FLOOR || needed <= packing.free_memory)
        return true;
    count_one(COUNTER_DROPPED_MEMORY_LIMIT);
    log_limited("the upgrade closes client %s: there is no memory to copy the %zu bytes it holds",
                peer_name(&client->intake.peer).text, held);
    return false;
}

static void pack_client(struct encoder *out, const struct client *client)
{
    struct encoder client_state = {0};
    client_state_pack(&client_state, client);
    struct newcomer connection = connection_of(client);
    pack_connection(out, &connection, client->closing ? STANDING_DRAINING : STANDING_CLIENT,
                    &client_state);
}

static bool is_between_requests(const struct client *client)
{
    const struct throttle *throttle = &client->intake.throttle;
    return !throttle->sequence.head && throttle->out.length == 0 &&
           (client->intake.state == INTAKE_ENDED || !client->input);
}

/*
 * Its socket passes on alone, to linger. Closing that over unread input would reset it, and destroy
 * the replies in transit.
 */
static void end_session(struct encoder *out, struct client *client)
{
    if (!is_between_requests(client))
        log_limited("the upgrade closes TLS client %s in the middle of a request or its reply",
                    peer_name(&client->intake.peer).text);
    stream_finish_writing(&client->stream);
    struct encoder client_state = {0};
    client_state_pack(&client_state,
                      &(struct client){.intake.state = INTAKE_ENDED, .meter = client->meter});
    struct newcomer connection = connection_of(client);
    pack_connection(out, &connection, STANDING_DRAINING, &client_state);
}

/* One thread's request may need another's help, as `stats conns` does. */
static bool all_clients_are_ready(void)
{
    return threads_with_requests == 0;
}

static void run_until(bool (*condition)(void), uint64_t deadline)
{
    while (!condition() && clock_refresh() < deadline)
        loop_run_pass();
}

/* As at a stop, a write that is cut off leaves a record, and the next program doubts that server.
 */
static void end_requests(void)
{
    uint64_t deadline = clock_refresh() + CLIENT_PATIENCE;
    run_until(clients_are_ready, deadline);
    threads_with_requests--;
    run_until(all_clients_are_ready, deadline);
    run_until(is_at_rest, clock_refresh() + JOB_PATIENCE);
    links_shut_down();
    listings_halt();
    run_until(is_at_rest, UINT64_MAX);
    view_abandon();
    if (client_handoff.is_janitor) {
        rounds_review();
        sweeps_review();
    }
    while (views_held())
        loop_run_pass();
}

void client_handoff_depart(struct encoder *out, size_t (*free_memory)(void))
{
    client_handoff.on_prepared = NULL;
    preauth_vacate(pack_guest, out);
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        client_hold(client);
    end_requests();
    pthread_mutex_lock(&packing.mutex);
    if (!packing.has_measured)
        packing.free_memory = free_memory();
    packing.has_measured = true;
    LIST_FOREACH (client, clients_all(), entry) {
        if (needs_tls(client))
            end_session(out, client);
        else if (client->stream.socket >= 0 && fits(out, client))
            pack_client(out, client);
    }
    pthread_mutex_unlock(&packing.mutex);
}

static void receive_guest(const struct traveller *traveller, struct decoder *in)
{
    struct absentee guest = {.newcomer = traveller->packed.newcomer,
                             .tls = traveller->packed.standing == STANDING_TLS_GUEST};
    guest.owes_login = decode_number(in);
    guest.owes_certificate = decode_number(in);
    guest.login.guesses = (unsigned)decode_number(in);
    guest.login.begun = decode_number(in);
    guest.login.is_binary = decode_number(in);
    guest.newcomer.input = client_state_unpack_block(in);
    preauth_resume(guest, traveller->welcome && !in->failed);
}

static void receive_client(const struct traveller *traveller, struct decoder *in)
{
    struct client *client = client_open(traveller->packed.newcomer);
    if (!client_state_unpack(in, client)) {
        log_limited("closing a client whose state this program cannot read");
        client_close(client, "its state cannot be read");
    } else if (!preauth_accepts(client->login)) {
        count_one(COUNTER_DROPPED_LOGIN);
        client_close(client, "auth_file lacks its login");
    } else if (!traveller->welcome || traveller->packed.standing == STANDING_DRAINING ||
               client->closing) {
        client_drain(client); /* now that its input is there */
    }
}

static void on_arrival(struct task *task)
{
    struct traveller *traveller = CONTAINER_OF(task, struct traveller, task);
    struct decoder in = {.rest = traveller->packed.client_state};
    fcntl(traveller->packed.newcomer.stream.socket, F_SETFD, FD_CLOEXEC);
    tally_add(&thread_counters->gauges[GAUGE_CLIENTS], 1);
    if (traveller->packed.standing >= STANDING_GUEST)
        receive_guest(traveller, &in);
    else
        receive_client(traveller, &in);
    free(traveller);
}

/* False at the end. */
static bool unpack_connection(struct decoder *in, struct packed *packed)
{
    packed->newcomer = (struct newcomer){.stream.socket = (int)decode_at_most(in, INT32_MAX)};
    packed->listener = (int)decode_at_most(in, INT32_MAX) - 1;
    packed->newcomer.space = (uint32_t)decode_number(in);
    packed->newcomer.login = decode_number(in);
    packed->standing = (enum standing)decode_at_most(in, STANDING_TLS_GUEST);
    packed->client_state = decode_bytes(in);
    return !in->failed;
}

size_t client_handoff_count(struct span connections)
{
    size_t count = 0;
    struct packed packed;
    for (struct decoder in = {.rest = connections}; unpack_connection(&in, &packed);)
        count++;
    return count;
}

/* Blocks are rounded up to their size class. */
size_t client_handoff_weigh(struct span connections)
{
    return 2 * connections.length + client_handoff_count(connections) * sizeof(struct client);
}

size_t client_handoff_arrive(struct span connections, int (*renumber)(int listener))
{
    size_t count = 0;
    struct packed packed;
    for (struct decoder in = {.rest = connections}; unpack_connection(&in, &packed); count++) {
        struct entrance earlier = {renumber(packed.listener), packed.newcomer.space,
                                   packed.standing == STANDING_TLS_GUEST};
        bool welcome = acceptor_readmit(earlier, &packed.newcomer.entrance);
        struct traveller *traveller = xmalloc(sizeof *traveller);
        *traveller =
            (struct traveller){.task.run = on_arrival, .packed = packed, .welcome = welcome};
        loop_post(acceptor_assign(), &traveller->task);
    }
    return count;
}
