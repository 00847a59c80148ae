#include "client/preauth.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/view.h"
#include "base/alloc.h"
#include "base/clock.h"

#define STAY_LIMIT (10 * SECOND)
#define SHORTEST_TURN MILLISECOND
#define LONGEST_TURN (20 * MILLISECOND)
/* When all slots are taken, a guest that has had one for this long gives it up. */
#define SLOT_PATIENCE SECOND
#define SLOT_POLL (20 * MILLISECOND)

/* A slot holds a handshake with the longest hello. All come to a quarter of memory_limit. */
enum { SLOT_SIZE = 256 << 10, SLOTS_SHARE = 4, SLOTS_MIN = 64, READ_SIZE = 4096 };

TAILQ_HEAD(guest_list, guest);

/* A connection that waits here. */
struct guest {
    struct newcomer newcomer;
    struct event *readable;
    struct event *writable;
    uint64_t arrived_at;
    uint64_t slot_taken_at;
    struct guest_list *queue; /* that it waits in, or NULL */
    TAILQ_ENTRY(guest) entry;
    TAILQ_ENTRY(guest) slot_entry;
    TAILQ_ENTRY(guest) queue_entry;
    struct peer_text name;
};

static _Thread_local struct {
    SSL_CTX *tls;
    struct users *users;
    struct guest_list all;      /* oldest first */
    struct guest_list in_slots; /* those that have a stream.tls, likewise */
    size_t slots_taken;
    struct guest_list starting;   /* their handshake can begin */
    struct guest_list continuing; /* it can go on */
    struct event *timer;
    uint64_t waiting_since; /* for a turn, or 0 */
    bool is_held;           /* no handshake begins */
} preauth;

static void leave_queue(struct guest *guest)
{
    if (guest->queue)
        TAILQ_REMOVE(guest->queue, guest, queue_entry);
    guest->queue = NULL;
}

/* Returns the connection, which is the caller's then. */
static struct newcomer guest_free(struct guest *guest)
{
    struct newcomer newcomer = guest->newcomer;
    leave_queue(guest);
    TAILQ_REMOVE(&preauth.all, guest, entry);
    if (guest->newcomer.stream.tls) {
        TAILQ_REMOVE(&preauth.in_slots, guest, slot_entry);
        preauth.slots_taken--;
    }
    loop_event_free(&guest->readable);
    loop_event_free(&guest->writable);
    free(guest);
    return newcomer;
}

static void dismiss(struct guest *guest)
{
    struct newcomer newcomer = guest_free(guest);
    block_release(&newcomer.input);
    /* Closing over unread bytes would reset the connection, and lose the explanation. */
    socket_read(newcomer.stream.socket, loop_scratch(), LOOP_SCRATCH_SIZE);
    stream_close(&newcomer.stream);
    connection_note_closed(newcomer.space);
}

static void name_guest(struct guest *guest)
{
    struct peer peer = newcomer_peer(&guest->newcomer);
    guest->name = peer_name(&peer);
}

static void refuse_header(struct guest *guest, const char *problem)
{
    count_one(COUNTER_DROPPED_PROXY_HEADER);
    log_limited("closing client %s on a port with proxy_protocol=yes: its PROXY header %s",
                guest->name.text, problem);
    dismiss(guest);
}

static void dismiss_as_late(struct guest *guest)
{
    if (guest->newcomer.needs_header) {
        refuse_header(guest, "has not come in time");
        return;
    }
    if (guest->newcomer.needs_handshake) {
        count_one(COUNTER_DROPPED_TLS);
        log_limited("closing client %s, which has not finished the TLS handshake in time",
                    guest->name.text);
    } else {
        count_one(COUNTER_DROPPED_LOGIN);
        log_limited("closing client %s, which has not logged in in time", guest->name.text);
    }
    dismiss(guest);
}

/* False if the guest is to be closed. The replies are small, so a full socket is one never read. */
static bool take_login(struct guest *guest, struct span text)
{
    block_append(&guest->newcomer.input, text.start, text.length);
    struct span input = block_span(guest->newcomer.input);
    struct outbuf out = {0};
    unsigned guesses = guest->newcomer.login.guesses;
    input = span_after(input, login_feed(&guest->newcomer.login, preauth.users, input, &out));
    struct block *rest = input.length > 0 ? block_copy(input.start, input.length) : NULL;
    block_release(&guest->newcomer.input);
    guest->newcomer.input = rest;

    /* Not even the user's name is logged: it may be a password in the wrong field. */
    if (guest->newcomer.login.guesses > guesses)
        log_limited("client %s gives a wrong user or password", guest->name.text);
    else if (guest->newcomer.login.refused)
        log_limited("closing client %s, which has not logged in first", guest->name.text);
    count_by(COUNTER_LOGINS_FAILED, guest->newcomer.login.guesses - guesses);
    bool written = stream_flush(&guest->newcomer.stream, &out) && out.length == 0;
    outbuf_clear(&out);
    return written && !guest->newcomer.login.refused;
}

static void read_login(struct guest *guest)
{
    ssize_t result = stream_read(&guest->newcomer.stream, loop_scratch(), READ_SIZE);
    if (result == SOCKET_WOULD_BLOCK)
        return;
    if (result <= 0) {
        dismiss(guest);
    } else if (!take_login(guest, (struct span){loop_scratch(), (size_t)result})) {
        count_one(COUNTER_DROPPED_LOGIN);
        dismiss(guest);
    } else if (guest->newcomer.login.number) {
        client_open(guest_free(guest));
    }
}

/* What follows the header stays on the socket, where TLS expects it. */
static void read_header(struct guest *guest)
{
    struct newcomer *newcomer = &guest->newcomer;
    char *bytes = loop_scratch();
    size_t had = newcomer->input ? block_length(newcomer->input) : 0;
    ssize_t result = socket_peek(newcomer->stream.socket, bytes + had, PROXY_HEADER_MAX - had);
    if (result == SOCKET_WOULD_BLOCK)
        return;
    if (result <= 0) {
        if (had > 0)
            refuse_header(guest, "breaks off");
        else /* a health check */
            dismiss(guest);
        return;
    }
    if (had > 0)
        memcpy(bytes, newcomer->input->start, had);
    struct proxy_header header = proxy_header_parse((struct span){bytes, had + (size_t)result});
    if (header.problem) {
        refuse_header(guest, header.problem);
        return;
    }
    size_t length = header.length ? header.length - had : (size_t)result;
    socket_read(newcomer->stream.socket, bytes, length);
    if (!header.length) {
        block_append(&newcomer->input, bytes, length);
        return;
    }
    block_release(&newcomer->input);
    newcomer->needs_header = false;
    newcomer->origin = header.origin;
    name_guest(guest);
    if (!newcomer->needs_handshake && !preauth.users)
        client_open(guest_free(guest));
}

static void ask_for_turn(void)
{
    if (preauth.waiting_since == 0)
        preauth.waiting_since = clock_now();
    loop_timer_start(preauth.timer, 0);
}

static void on_ready(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct guest *guest = context;
    clock_refresh();
    if (guest->newcomer.needs_header) {
        read_header(guest);
        return;
    }
    if (!guest->newcomer.needs_handshake) {
        read_login(guest);
        return;
    }
    event_del(guest->readable);
    guest->queue = guest->newcomer.stream.tls ? &preauth.continuing : &preauth.starting;
    TAILQ_INSERT_TAIL(guest->queue, guest, queue_entry);
    ask_for_turn();
}

static void fail_handshake(struct guest *guest, int error)
{
    const struct tls *tls = guest->newcomer.stream.tls;
    /* A load balancer's health check connects and hangs up. */
    if (tls_has_heard(tls))
        count_one(COUNTER_DROPPED_TLS);
    if (tls_peer_is_plain(tls))
        log_limited("closing client %s, which sends plain text to a TLS port", guest->name.text);
    else if (tls_has_heard(tls))
        log_limited("closing client %s, whose TLS handshake fails: %s", guest->name.text,
                    error ? stream_strerror(&guest->newcomer.stream, error) : "it hangs up");
    dismiss(guest);
}

static void shake_hands(struct guest *guest)
{
    leave_queue(guest);
    switch (tls_shake_hands(guest->newcomer.stream.tls)) {
    case TLS_DONE:
        guest->newcomer.needs_handshake = false;
        if (preauth.users)
            stream_watch(&guest->newcomer.stream, guest->readable);
        else
            client_open(guest_free(guest));
        break;
    case TLS_WANTS_READ:
        event_add(guest->readable, NULL);
        break;
    case TLS_WANTS_WRITE:
        if (!guest->writable)
            guest->writable = loop_event(guest->newcomer.stream.socket, EV_WRITE, on_ready, guest);
        event_add(guest->writable, NULL);
        break;
    case TLS_FAILED:
        fail_handshake(guest, errno);
        break;
    }
}

static bool make_room(void)
{
    uint64_t memory = current_view->layout->config->memory_limit / SLOTS_SHARE;
    if (preauth.slots_taken < MAX(memory / loops_worker_count() / SLOT_SIZE, SLOTS_MIN))
        return true;
    struct guest *oldest = TAILQ_FIRST(&preauth.in_slots);
    if (clock_now() < oldest->slot_taken_at + SLOT_PATIENCE)
        return false;
    dismiss_as_late(oldest);
    return true;
}

static void begin_handshake(struct guest *guest)
{
    if (!preauth.tls) { /* a reload has just turned it off */
        dismiss(guest);
        return;
    }
    guest->newcomer.stream.tls = tls_accept(preauth.tls, guest->newcomer.stream.socket);
    guest->slot_taken_at = clock_now();
    TAILQ_INSERT_TAIL(&preauth.in_slots, guest, slot_entry);
    preauth.slots_taken++;
    shake_hands(guest);
}

/* The two queues take turns, so that slots come free as fast as they are taken. */
static void on_turn(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    uint64_t now = clock_refresh();
    uint64_t waited = preauth.waiting_since ? now - preauth.waiting_since : 0;
    uint64_t end = now + MIN(MAX(waited, SHORTEST_TURN), LONGEST_TURN);
    preauth.waiting_since = 0;
    bool worked;
    do {
        worked = !TAILQ_EMPTY(&preauth.continuing);
        if (worked)
            shake_hands(TAILQ_FIRST(&preauth.continuing));
        if (!TAILQ_EMPTY(&preauth.starting) && !preauth.is_held && make_room()) {
            begin_handshake(TAILQ_FIRST(&preauth.starting));
            worked = true;
        }
    } while (worked && clock_refresh() < end);
    if (worked)
        ask_for_turn();
    else if (!TAILQ_EMPTY(&preauth.starting))
        loop_timer_start(preauth.timer, SLOT_POLL);
}

static struct guest *guest_new(struct newcomer newcomer)
{
    int socket = newcomer.stream.socket;
    struct guest *guest = xmalloc(sizeof *guest);
    *guest = (struct guest){
        .newcomer = newcomer,
        .readable = loop_event(socket, EV_READ | EV_PERSIST, on_ready, guest),
        .arrived_at = clock_refresh(),
    };
    name_guest(guest);
    TAILQ_INSERT_TAIL(&preauth.all, guest, entry);
    event_add(guest->readable, NULL);
    return guest;
}

void preauth_enter(struct newcomer newcomer)
{
    if (newcomer.needs_header || newcomer.needs_handshake || preauth.users)
        guest_new(newcomer);
    else
        client_open(newcomer);
}

void preauth_tick(void)
{
    for (struct guest *guest = TAILQ_FIRST(&preauth.all), *next;
         guest && clock_now() >= guest->arrived_at + STAY_LIMIT; guest = next) {
        next = TAILQ_NEXT(guest, entry);
        dismiss_as_late(guest);
    }
}

static void close_unknown_logins(void)
{
    size_t closed = 0;
    struct client *client;
    LIST_FOREACH (client, clients_all(), entry) {
        if (client->stream.socket >= 0 && !users_have(preauth.users, client->login)) {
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

struct guards preauth_guards(void)
{
    return (struct guards){preauth.users != NULL, tls_context_verifies(preauth.tls)};
}

/* The same reload may have closed the connection's port, or put another guard in the old one's
 * place. */
static bool drops_a_guard(struct guards before)
{
    struct guards now = preauth_guards();
    return (before.login && !now.login) || (before.certificate && !now.certificate);
}

void preauth_guard(SSL_CTX *tls, struct users *users)
{
    struct guards before = preauth_guards();
    tls_context_release(preauth.tls);
    users_release(preauth.users);
    preauth.tls = tls;
    preauth.users = users;
    if (drops_a_guard(before))
        preauth_close(EVERY_COHORT);
    if (users)
        close_unknown_logins();
}

void preauth_close(uint32_t cohort)
{
    for (struct guest *guest = TAILQ_FIRST(&preauth.all), *next; guest; guest = next) {
        next = TAILQ_NEXT(guest, entry);
        if (cohort == EVERY_COHORT || guest->newcomer.cohort == cohort)
            dismiss(guest);
    }
}

void preauth_hold_handshakes(void)
{
    preauth.is_held = true;
}

bool preauth_has_sessions(void)
{
    return preauth.slots_taken > 0;
}

bool preauth_take(struct newcomer *newcomer)
{
    while (!TAILQ_EMPTY(&preauth.in_slots))
        dismiss(TAILQ_FIRST(&preauth.in_slots));
    if (TAILQ_EMPTY(&preauth.all))
        return false;
    *newcomer = guest_free(TAILQ_FIRST(&preauth.all));
    return true;
}

void preauth_resume(struct newcomer newcomer, struct guards before, bool may_stay)
{
    struct guest *guest = guest_new(newcomer);
    if (!may_stay || drops_a_guard(before))
        dismiss(guest);
}

bool preauth_accepts(uint64_t login)
{
    return !preauth.users || users_have(preauth.users, login);
}

void preauth_start(void)
{
    TAILQ_INIT(&preauth.all);
    TAILQ_INIT(&preauth.in_slots);
    TAILQ_INIT(&preauth.starting);
    TAILQ_INIT(&preauth.continuing);
    preauth.timer = loop_timer(on_turn, NULL);
}

void preauth_stop(void)
{
    preauth_close(EVERY_COHORT);
    preauth_guard(NULL, NULL);
    loop_event_free(&preauth.timer);
}
