#include "upgrade/client_handoff.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "backend/link.h"
#include "base/clock.h"
#include "base/log.h"
#include "client/preauth.h"
#include "control/listeners.h"
#include "inspect/top_clients.h"
#include "map/walk.h"
#include "route/listing.h"
#include "upgrade/capacity.h"
#include "upgrade/client_state.h"
#include "worker/workers.h"

#define POLL_INTERVAL (2 * MILLISECOND)
#define CLIENT_PATIENCE SECOND
#define JOB_PATIENCE (25 * MILLISECOND) /* for one that no client waits for */
#define FIRST_REQUEST_PATIENCE (500 * MILLISECOND)

/* These numbers are the format's own. */
enum kind { KIND_CLIENT, KIND_DRAINING, KIND_BEFORE_LOGIN, KIND_BEFORE_HANDSHAKE };
enum { KIND_PROXIED = 4 }; /* added for a connection that has, or awaits, a PROXY header */

/* A connection, as the upgrade state has it. */
struct packed {
    struct newcomer newcomer;
    unsigned listener; /* its socket in the earlier program plus 1, or 0 if that has gone */
    enum kind kind;
    struct span state;
    bool may_stay; /* unless its port now serves other keys, or has turned to TLS */
};

static _Atomic unsigned threads_prepared;
static _Atomic unsigned threads_with_requests;

/* All threads pack into one encoder, so that nothing is copied once more to join them. */
static struct {
    pthread_mutex_t mutex;
    struct encoder *out;
    bool has_measured;
    size_t free_memory; /* before the first client was packed */
    sem_t done;
} packing = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local bool is_preparing;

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
    if (is_preparing && (worker_is_janitor() ? is_at_rest() : !drain_tls_clients())) {
        is_preparing = false;
        threads_prepared++;
    }
}

/* The timer goes on to the end, so that no pass waits for ever. */
static void prepare_thread(void)
{
    is_preparing = true;
    threads_with_requests++;
    if (worker_is_janitor()) {
        worker_stop_ticking();
        walks_halt();
    }
    preauth_hold_handshakes();
    loop_timer_start(loop_event(-1, EV_PERSIST, on_poll, NULL), POLL_INTERVAL);
    on_poll(-1, 0, NULL);
}

void client_handoff_prepare(void)
{
    for (unsigned i = 0; i <= loops_worker_count(); i++)
        loop_call(i, prepare_thread);
}

bool client_handoff_is_prepared(void)
{
    return threads_prepared > loops_worker_count();
}

static void peer_fields(struct fields f, struct peer *peer)
{
    bool is_known = peer->kind == PEER_IP;
    FIELD(f, is_known);
    peer->kind = is_known ? PEER_IP : PEER_UNKNOWN;
    for (size_t i = 0; i < sizeof peer->host.s6_addr; i++)
        FIELD(f, peer->host.s6_addr[i]);
    FIELD(f, peer->port);
}

static void connection_fields(struct fields f, struct packed *packed)
{
    struct origin *origin = &packed->newcomer.origin;
    bool is_proxied = packed->newcomer.needs_header || origin->destination.kind == PEER_IP;
    unsigned kind = packed->kind | (is_proxied ? KIND_PROXIED : 0);
    FIELD(f, packed->newcomer.stream.socket);
    FIELD(f, packed->listener);
    FIELD(f, packed->newcomer.space);
    FIELD(f, packed->newcomer.login.number);
    FIELD(f, kind);
    packed->kind = kind & ~(unsigned)KIND_PROXIED;
    if (kind & KIND_PROXIED) {
        FIELD(f, packed->newcomer.needs_header);
        peer_fields(f, &origin->source);
        peer_fields(f, &origin->destination);
    }
    span_field(f, &packed->state);
}

/* The state of a connection that is not yet a client. */
static void newcomer_fields(struct fields f, struct newcomer *newcomer, struct guards *guards)
{
    FIELD(f, guards->login);
    FIELD(f, guards->certificate);
    FIELD(f, newcomer->login.guesses);
    FIELD(f, newcomer->login.begun);
    FIELD(f, newcomer->login.is_binary);
    block_field(f, &newcomer->input, 0);
}

/* With the mutex held. Frees `state`. */
static void pack_connection(struct newcomer connection, enum kind kind, struct encoder *state)
{
    fcntl(connection.stream.socket, F_SETFD, 0);
    unsigned listener = (unsigned)(acceptor_socket_of(connection.cohort) + 1);
    connection_fields((struct fields){.out = packing.out},
                      &(struct packed){connection, listener, kind, .state = encoder_span(state)});
    encoder_free(state);
}

static void pack_newcomers(void)
{
    struct guards guards = preauth_guards();
    pthread_mutex_lock(&packing.mutex);
    for (struct newcomer newcomer; preauth_take(&newcomer);) {
        struct encoder state = {0};
        newcomer_fields((struct fields){.out = &state}, &newcomer, &guards);
        block_release(&newcomer.input);
        pack_connection(
            newcomer, newcomer.needs_handshake ? KIND_BEFORE_HANDSHAKE : KIND_BEFORE_LOGIN, &state);
    }
    pthread_mutex_unlock(&packing.mutex);
}

/* Buffers may have grown since the upgrade was found to fit. Then one client goes, and not all. */
static bool fits(const struct client *client)
{
    size_t held = throttle_held(&client->intake.throttle) + block_footprint(client->input);
    size_t needed =
        (CLIENT_HANDOFF_COPIES - 1) * packing.out->length + CLIENT_HANDOFF_COPIES * held;
    if (held <= PRESSURE_FLOOR || needed <= packing.free_memory)
        return true;
    count_one(COUNTER_DROPPED_MEMORY_LIMIT);
    log_limited("the upgrade closes client %s: there is no memory to copy the %zu bytes it holds",
                peer_name(&client->intake.peer).text, held);
    return false;
}

/* `contents` has the requests and the buffers that go along with the client's connection. */
static void pack_client(const struct client *client, struct client *contents, enum kind kind)
{
    struct encoder state = {0};
    client_state_fields((struct fields){.out = &state}, contents);
    pack_connection((struct newcomer){.stream = client->stream,
                                      .space = client->intake.throttle.sequence.space,
                                      .cohort = client->cohort,
                                      .origin = {client->intake.peer, client->intake.destination},
                                      .login.number = client->login},
                    kind, &state);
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
static void end_session(struct client *client)
{
    if (!is_between_requests(client))
        log_limited("the upgrade closes TLS client %s in the middle of a request or its reply",
                    peer_name(&client->intake.peer).text);
    stream_finish_writing(&client->stream);
    pack_client(client, &(struct client){.intake.state = INTAKE_ENDED, .meter = client->meter},
                KIND_DRAINING);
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

/*
 * As at a stop, a write that is cut off leaves a record, and the next program doubts that server.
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
    worker_release_views();
}

/* It frees nothing, since exec() follows, and the clients are waiting. */
static void pack_thread(void)
{
    is_preparing = false;
    pack_newcomers();
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry)
        client_hold(client);
    end_requests();
    if (!worker_is_janitor())
        top_clients_leave();

    pthread_mutex_lock(&packing.mutex);
    if (!packing.has_measured)
        packing.free_memory = capacity_free_memory();
    packing.has_measured = true;
    LIST_FOREACH (client, clients_all(), entry) {
        if (needs_tls(client))
            end_session(client);
        else if (client->stream.socket >= 0 && fits(client))
            pack_client(client, client, client->closing ? KIND_DRAINING : KIND_CLIENT);
    }
    pthread_mutex_unlock(&packing.mutex);
    sem_post(&packing.done);
    for (;;)
        pause();
}

void client_handoff_pack(struct encoder *out)
{
    packing.out = out;
    sem_init(&packing.done, 0, 0);
    workers_halt(pack_thread);
    for (unsigned left = loops_worker_count() + 1; left > 0;)
        left -= sem_wait(&packing.done) == 0;
}

static void resume_client(const struct packed *packed, struct decoder *in)
{
    struct client *client = client_open(packed->newcomer);
    client_state_fields((struct fields){.in = in}, client);
    client_resume(client);
    if (in->failed) {
        log_limited("closing a client whose state this program cannot read");
        client_close(client, "its state cannot be read");
    } else if (!preauth_accepts(client->login)) {
        count_one(COUNTER_DROPPED_LOGIN);
        client_close(client, "auth_file lacks its login");
    } else if (!packed->may_stay || packed->kind == KIND_DRAINING || client->closing) {
        client_drain(client); /* now that its input is there */
    }
}

static void resume_connection(void *data)
{
    struct packed *packed = data;
    struct decoder in = {.rest = packed->state};
    fcntl(packed->newcomer.stream.socket, F_SETFD, FD_CLOEXEC);
    tally_add(&thread_counters->gauges[GAUGE_CLIENTS], 1);
    if (packed->kind < KIND_BEFORE_LOGIN) {
        resume_client(packed, &in);
        return;
    }
    struct guards guards;
    newcomer_fields((struct fields){.in = &in}, &packed->newcomer, &guards);
    preauth_resume(packed->newcomer, guards, packed->may_stay && !in.failed);
}

/* False at the end. */
static bool unpack_connection(struct decoder *in, struct packed *packed)
{
    *packed = (struct packed){0};
    connection_fields((struct fields){.in = in}, packed);
    packed->newcomer.needs_handshake = packed->kind == KIND_BEFORE_HANDSHAKE;
    return decoder_expect(in, packed->kind <= KIND_BEFORE_HANDSHAKE);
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

/* On the first worker, while the main thread waits. */
static void share_out(void *connections)
{
    struct packed packed;
    for (struct decoder in = {.rest = *(struct span *)connections};
         unpack_connection(&in, &packed);) {
        struct client_port earlier = {.socket = listeners_renumber((int)packed.listener - 1),
                                      .space = packed.newcomer.space,
                                      .tls = packed.newcomer.needs_handshake};
        packed.may_stay = acceptor_readmit(earlier, &packed.newcomer.cohort);
        loop_send(acceptor_assign(), resume_connection, &packed, sizeof packed);
    }
}

void client_handoff_unpack(struct span connections)
{
    loop_send(FIRST_WORKER, share_out, &connections, sizeof connections);
    workers_await(FIRST_WORKER); /* which has sent some to itself by then */
    workers_await_all();
}
