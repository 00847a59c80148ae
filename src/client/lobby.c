#include "client/lobby.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/view.h"
#include "base/alloc.h"
#include "base/clock.h"

#define STAY_LIMIT (10 * SECOND)
#define SHORTEST_TURN MILLISECOND
#define LONGEST_TURN (20 * MILLISECOND)
/* When all seats are taken, a guest that has had one for this long gives it up. */
#define SEAT_PATIENCE SECOND
#define SEAT_POLL (20 * MILLISECOND)

/* A seat holds a handshake with the longest hello. All come to a quarter of memory_limit. */
enum { SEAT_SIZE = 256 << 10, SEATS_SHARE = 4, SEATS_MIN = 64, READ_SIZE = 4096 };

TAILQ_HEAD(guest_list, guest);

struct guest {
    struct stream stream;
    uint32_t space;
    uint32_t entrance;
    bool needs_handshake;
    struct login login;
    struct block *input; /* the start of a request, or NULL */
    struct event *readable;
    struct event *writable;
    uint64_t arrived_at;
    uint64_t seated_at;
    struct guest_list *queue; /* that it waits in, or NULL */
    TAILQ_ENTRY(guest) entry;
    TAILQ_ENTRY(guest) seat_entry;
    TAILQ_ENTRY(guest) queue_entry;
    char name[PEER_NAME_SIZE];
};

static _Thread_local struct {
    SSL_CTX *tls;
    struct users *users;
    struct guest_list all;    /* oldest first */
    struct guest_list seated; /* those that have a stream.tls, likewise */
    size_t seats_taken;
    struct guest_list starting;   /* their handshake can begin */
    struct guest_list continuing; /* it can go on */
    struct event *timer;
    uint64_t waiting_since; /* for a turn, or 0 */
    bool is_held;           /* no handshake begins */
    unsigned worker_count;
    void (*on_closed)(void);
} lobby;

static void leave_queue(struct guest *guest)
{
    if (guest->queue)
        TAILQ_REMOVE(guest->queue, guest, queue_entry);
    guest->queue = NULL;
}

/* Leaves its stream and its input to the caller. */
static void guest_free(struct guest *guest)
{
    leave_queue(guest);
    TAILQ_REMOVE(&lobby.all, guest, entry);
    if (guest->stream.tls) {
        TAILQ_REMOVE(&lobby.seated, guest, seat_entry);
        lobby.seats_taken--;
    }
    loop_event_free(&guest->readable);
    loop_event_free(&guest->writable);
    free(guest);
}

static void admit(struct guest *guest)
{
    struct newcomer newcomer = {guest->stream, guest->space, guest->entrance, guest->login.number,
                                guest->input};
    guest_free(guest);
    client_open(newcomer);
}

static void dismiss(struct guest *guest)
{
    struct stream stream = guest->stream;
    tally_add(&counters_for_space(guest->space)->clients_closed, 1);
    block_release(&guest->input);
    guest_free(guest);
    /* Closing over unread bytes would reset the connection, and lose the explanation. */
    socket_read(stream.socket, loop_scratch(), LOOP_SCRATCH_SIZE);
    stream_close(&stream);
    lobby.on_closed();
}

static void dismiss_as_late(struct guest *guest)
{
    if (guest->needs_handshake) {
        count_one(COUNTER_DROPPED_TLS);
        log_limited("closing client %s, which has not finished the TLS handshake in time",
                    guest->name);
    } else {
        count_one(COUNTER_DROPPED_LOGIN);
        log_limited("closing client %s, which has not logged in in time", guest->name);
    }
    dismiss(guest);
}

/* False if the guest is to be closed. The replies are small, so a full socket is one never read. */
static bool take_login(struct guest *guest, struct span text)
{
    block_append(&guest->input, text.start, text.length);
    struct span input = {guest->input->start, block_length(guest->input)};
    struct outbuf out = {0};
    unsigned guesses = guest->login.guesses;
    input = span_after(input, login_feed(&guest->login, lobby.users, input, &out));
    struct block *rest = input.length > 0 ? block_copy(input.start, input.length) : NULL;
    block_release(&guest->input);
    guest->input = rest;

    /* Not even the user's name is logged: it may be a password in the wrong field. */
    if (guest->login.guesses > guesses)
        log_limited("client %s gives a wrong user or password", guest->name);
    else if (guest->login.refused)
        log_limited("closing client %s, which has not logged in first", guest->name);
    count_by(COUNTER_LOGINS_FAILED, guest->login.guesses - guesses);
    bool written = stream_flush(&guest->stream, &out) && out.length == 0;
    outbuf_clear(&out);
    return written && !guest->login.refused;
}

static void read_login(struct guest *guest)
{
    ssize_t result = stream_read(&guest->stream, loop_scratch(), READ_SIZE);
    if (result == SOCKET_WOULD_BLOCK)
        return;
    if (result <= 0) {
        dismiss(guest);
    } else if (!take_login(guest, (struct span){loop_scratch(), (size_t)result})) {
        count_one(COUNTER_DROPPED_LOGIN);
        dismiss(guest);
    } else if (guest->login.number) {
        admit(guest);
    }
}

static void ask_for_turn(void)
{
    if (lobby.waiting_since == 0)
        lobby.waiting_since = clock_now();
    loop_timer_start(lobby.timer, 0);
}

static void on_ready(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct guest *guest = context;
    clock_refresh();
    if (!guest->needs_handshake) {
        read_login(guest);
        return;
    }
    event_del(guest->readable);
    guest->queue = guest->stream.tls ? &lobby.continuing : &lobby.starting;
    TAILQ_INSERT_TAIL(guest->queue, guest, queue_entry);
    ask_for_turn();
}

static void fail_handshake(struct guest *guest, int error)
{
    const struct tls *tls = guest->stream.tls;
    /* A load balancer's health check connects and hangs up. */
    if (tls_has_heard(tls))
        count_one(COUNTER_DROPPED_TLS);
    if (tls_peer_is_plain(tls))
        log_limited("closing client %s, which sends plain text to a TLS port", guest->name);
    else if (tls_has_heard(tls))
        log_limited("closing client %s, whose TLS handshake fails: %s", guest->name,
                    error ? stream_strerror(&guest->stream, error) : "it hangs up");
    dismiss(guest);
}

static void shake_hands(struct guest *guest)
{
    leave_queue(guest);
    switch (tls_shake_hands(guest->stream.tls)) {
    case TLS_DONE:
        guest->needs_handshake = false;
        if (lobby.users)
            stream_watch(&guest->stream, guest->readable);
        else
            admit(guest);
        break;
    case TLS_WANTS_READ:
        event_add(guest->readable, NULL);
        break;
    case TLS_WANTS_WRITE:
        if (!guest->writable)
            guest->writable = loop_event(guest->stream.socket, EV_WRITE, on_ready, guest);
        event_add(guest->writable, NULL);
        break;
    case TLS_FAILED:
        fail_handshake(guest, errno);
        break;
    }
}

static bool make_room(void)
{
    uint64_t memory = current_view->layout->config->memory_limit / SEATS_SHARE;
    if (lobby.seats_taken < MAX(memory / lobby.worker_count / SEAT_SIZE, SEATS_MIN))
        return true;
    struct guest *oldest = TAILQ_FIRST(&lobby.seated);
    if (clock_now() < oldest->seated_at + SEAT_PATIENCE)
        return false;
    dismiss_as_late(oldest);
    return true;
}

static void begin_handshake(struct guest *guest)
{
    if (!lobby.tls) { /* a reload has just turned it off */
        dismiss(guest);
        return;
    }
    guest->stream.tls = tls_accept(lobby.tls, guest->stream.socket);
    guest->seated_at = clock_now();
    TAILQ_INSERT_TAIL(&lobby.seated, guest, seat_entry);
    lobby.seats_taken++;
    shake_hands(guest);
}

/* The two queues take turns, so that seats come free as fast as they are taken. */
static void on_turn(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    uint64_t now = clock_refresh();
    uint64_t waited = lobby.waiting_since ? now - lobby.waiting_since : 0;
    uint64_t end = now + MIN(MAX(waited, SHORTEST_TURN), LONGEST_TURN);
    lobby.waiting_since = 0;
    bool worked;
    do {
        worked = !TAILQ_EMPTY(&lobby.continuing);
        if (worked)
            shake_hands(TAILQ_FIRST(&lobby.continuing));
        if (!TAILQ_EMPTY(&lobby.starting) && !lobby.is_held && make_room()) {
            begin_handshake(TAILQ_FIRST(&lobby.starting));
            worked = true;
        }
    } while (worked && clock_refresh() < end);
    if (worked)
        ask_for_turn();
    else if (!TAILQ_EMPTY(&lobby.starting))
        loop_timer_start(lobby.timer, SEAT_POLL);
}

static struct guest *guest_new(struct newcomer newcomer, bool tls)
{
    int socket = newcomer.stream.socket;
    struct guest *guest = xmalloc(sizeof *guest);
    *guest = (struct guest){
        .stream = newcomer.stream,
        .space = newcomer.space,
        .entrance = newcomer.entrance,
        .needs_handshake = tls,
        .input = newcomer.input,
        .readable = loop_event(socket, EV_READ | EV_PERSIST, on_ready, guest),
        .arrived_at = clock_refresh(),
    };
    socket_name_peer(socket, guest->name);
    TAILQ_INSERT_TAIL(&lobby.all, guest, entry);
    event_add(guest->readable, NULL);
    return guest;
}

void lobby_enter(struct newcomer newcomer, bool tls)
{
    if (tls || lobby.users)
        guest_new(newcomer, tls);
    else
        client_open(newcomer);
}

void lobby_tick(void)
{
    for (struct guest *guest = TAILQ_FIRST(&lobby.all), *next;
         guest && clock_now() >= guest->arrived_at + STAY_LIMIT; guest = next) {
        next = TAILQ_NEXT(guest, entry);
        dismiss_as_late(guest);
    }
}

static void close_strangers(void)
{
    size_t closed = 0;
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry) {
        if (client->stream.socket >= 0 && !users_have(lobby.users, client->login)) {
            log_limited("closing client %s, whose login auth_file lacks",
                        peer_name(&client->intake.peer).text);
            client_close(client, "auth_file lacks its login");
            closed++;
        }
    }
    count_by(COUNTER_DROPPED_LOGIN, closed);
    if (closed > 0)
        log_info("closing %zu client%s whose login auth_file lacks", closed,
                 closed == 1 ? "" : "s");
}

void lobby_guard(SSL_CTX *tls, struct users *users)
{
    /* The same reload may close their port, or put another guard in this one's place. */
    if ((lobby.users && !users) || (tls_context_verifies(lobby.tls) && !tls_context_verifies(tls)))
        lobby_clear();
    tls_context_release(lobby.tls);
    users_release(lobby.users);
    lobby.tls = tls;
    lobby.users = users;
    if (users)
        close_strangers();
}

void lobby_clear(void)
{
    for (struct guest *guest = TAILQ_FIRST(&lobby.all), *next; guest; guest = next) {
        next = TAILQ_NEXT(guest, entry);
        dismiss(guest);
    }
}

void lobby_evict(uint32_t entrance)
{
    for (struct guest *guest = TAILQ_FIRST(&lobby.all), *next; guest; guest = next) {
        next = TAILQ_NEXT(guest, entry);
        if (guest->entrance == entrance)
            dismiss(guest);
    }
}

void lobby_hold_handshakes(void)
{
    lobby.is_held = true;
}

bool lobby_has_sessions(void)
{
    return lobby.seats_taken > 0;
}

void lobby_vacate(void (*take)(struct absentee absentee, void *context), void *context)
{
    for (struct guest *guest = TAILQ_FIRST(&lobby.all), *next; guest; guest = next) {
        next = TAILQ_NEXT(guest, entry);
        if (guest->stream.tls) {
            dismiss(guest);
            continue;
        }
        struct absentee absentee = {.newcomer = {.stream = guest->stream,
                                                 .space = guest->space,
                                                 .entrance = guest->entrance,
                                                 .input = guest->input},
                                    .login = guest->login,
                                    .tls = guest->needs_handshake,
                                    .owes_login = lobby.users != NULL,
                                    .owes_certificate = tls_context_verifies(lobby.tls)};
        guest_free(guest);
        take(absentee, context);
    }
}

void lobby_resume(struct absentee absentee, bool welcome)
{
    struct guest *guest = guest_new(absentee.newcomer, absentee.tls);
    guest->login = absentee.login;
    if (!welcome || (absentee.owes_login && !lobby.users) ||
        (absentee.owes_certificate && !tls_context_verifies(lobby.tls)))
        dismiss(guest);
}

bool lobby_accepts(uint64_t login)
{
    return !lobby.users || users_have(lobby.users, login);
}

void lobby_start(unsigned worker_count, void (*on_closed)(void))
{
    TAILQ_INIT(&lobby.all);
    TAILQ_INIT(&lobby.seated);
    TAILQ_INIT(&lobby.starting);
    TAILQ_INIT(&lobby.continuing);
    lobby.timer = loop_timer(on_turn, NULL);
    lobby.worker_count = worker_count;
    lobby.on_closed = on_closed;
}

void lobby_stop(void)
{
    lobby_clear();
    lobby_guard(NULL, NULL);
    loop_event_free(&lobby.timer);
}
