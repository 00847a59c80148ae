#include "etcd/etcd.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/json.h"
#include "base/timer.h"
#include "etcd/gateway.h"
#include "etcd/http.h"

enum { REQUEST_SECONDS = 2, RANGE_SECONDS = 5, CAUSE_LENGTH_MAX = 300 };

/* A request, from the caller's asking to its last callback. */
struct call {
    TAILQ_ENTRY(call) link;
    enum gateway_method method;
    char *body;
    int64_t from_revision; /* of a watch */
    etcd_callback *callback;
    size_t turn;                    /* as it was when the call was made */
    struct http_exchange *exchange; /* NULL until it is sent */
    bool logs_in;                   /* that exchange is the login that comes first */
    bool is_resent;
    bool is_streaming; /* a watch that etcd has accepted, which holds up no other call */
};

static struct etcd {
    const struct config *config; /* for its endpoints */
    size_t turn; /* counts the endpoints that have failed, and so picks the one in use */
    struct etcd_files files;
    char *files_problem; /* while they have never been read */
    bool logged_in;
    char *token; /* NULL too when etcd asks for no login */
    TAILQ_HEAD(, call) calls;
    struct call *watch;  /* one of those, or NULL */
    struct event *timer; /* sends the current call, and then is its deadline */
} etcd;

const char *etcd_endpoint(void)
{
    return etcd.config->etcd[etcd.turn % etcd.config->etcd_count];
}

/* The call whose turn it is, or NULL. */
static struct call *current_call(void)
{
    struct call *call = TAILQ_FIRST(&etcd.calls);
    return call && call->is_streaming ? TAILQ_NEXT(call, link) : call;
}

/* Drops its exchange. If it is the current call, the timer then sends it, or else the next. */
static void call_unsend(struct call *call)
{
    if (call == current_call())
        timer_set(etcd.timer, 0);
    http_cancel(call->exchange);
    call->exchange = NULL;
}

static void call_free(struct call *call)
{
    call_unsend(call);
    if (etcd.watch == call)
        etcd.watch = NULL;
    TAILQ_REMOVE(&etcd.calls, call, link);
    assert(TAILQ_FIRST(&etcd.calls) != call); /* which the static analyser cannot work out */
    free(call->body);
    free(call);
}

static void call_finish(struct call *call, const struct etcd_reply *reply)
{
    etcd_callback *callback = call->callback;
    call_free(call);
    callback(reply);
}

/* A new text: short, printable and without secrets, whatever the server put in `cause`. */
static char *call_error(const struct call *call, const char *cause)
{
    const char *secret = call->logs_in ? etcd.files.password : etcd.token;
    char *text = xstrdup(cause);
    for (char *at = text; secret && (at = strstr(at, secret)); at += strlen(secret))
        memset(at, '*', strlen(secret));
    for (char *at = text; *at; at++)
        if (!isprint((unsigned char)*at))
            *at = '?';
    char *error = xasprintf("%s: %s%.*s", etcd_endpoint(), call->logs_in ? "cannot log in: " : "",
                            CAUSE_LENGTH_MAX, text);
    free(text);
    return error;
}

static void call_fail(struct call *call, enum gateway_outcome outcome, const char *cause,
                      struct etcd_reply reply)
{
    char *error = call_error(call, cause);
    reply.error = error;
    reply.count = 0;
    etcd.turn += outcome == GATEWAY_UNAVAILABLE;
    call_finish(call, &reply);
    /* The calls that these callbacks make are for the next endpoint. */
    while ((call = TAILQ_FIRST(&etcd.calls)) && call->turn < etcd.turn)
        call_finish(call, &(struct etcd_reply){.error = error});
    free(error);
}

static void call_break_off(struct call *call, const char *cause)
{
    call_fail(call, GATEWAY_UNAVAILABLE, cause, (struct etcd_reply){0});
}

static void set_login(bool logged_in, const char *token)
{
    free(etcd.token);
    etcd.token = token ? xstrdup(token) : NULL;
    etcd.logged_in = logged_in;
}

static void watch_take(struct call *watch, const struct gateway_message *message)
{
    /* After a wipe, the watch would wait in silence for etcd to count that far again. */
    if (message->created && message->reply.revision + 1 < watch->from_revision) {
        call_fail(watch, GATEWAY_REFUSED, "etcd has not reached the revision to watch from",
                  message->reply);
        return;
    }
    if (!watch->is_streaming)
        timer_set(etcd.timer, 0);
    watch->is_streaming = true;
    if (message->reply.count)
        watch->callback(&message->reply);
}

static void call_take(struct call *call, const struct gateway_message *message)
{
    enum gateway_outcome outcome = message->outcome;
    if (call->logs_in && (outcome == GATEWAY_DONE || outcome == GATEWAY_HAS_NO_LOGIN)) {
        set_login(true, message->token);
        call_unsend(call);
    } else if (outcome == GATEWAY_NEEDS_LOGIN && etcd.files.user && !call->logs_in &&
               !call->is_resent && !call->is_streaming) {
        /* etcd did nothing with the call, so it is safe to send again. */
        set_login(false, NULL);
        call->is_resent = true;
        call_unsend(call);
    } else if (outcome != GATEWAY_DONE) {
        call_fail(call, outcome, message->cause, message->reply);
    } else if (call == etcd.watch) {
        watch_take(call, message);
    } else {
        call_finish(call, &message->reply);
    }
}

static void on_reply(const struct http_reply *reply, void *context)
{
    struct call *call = context;
    if (reply->last)
        call->exchange = NULL;
    if (reply->error) {
        call_break_off(call, reply->error);
        return;
    }
    enum gateway_method method = call->logs_in ? GATEWAY_LOGIN : call->method;
    struct gateway_message message =
        gateway_read(method, reply->status, reply->body, reply->length);
    if (method == GATEWAY_WATCH && reply->last &&
        (message.outcome == GATEWAY_DONE || !reply->length))
        call_break_off(call, "the watch was closed");
    else
        call_take(call, &message);
    gateway_message_free(&message);
}

static void call_send(struct call *call)
{
    call->logs_in = etcd.files.user && !etcd.logged_in;
    enum gateway_method method = call->logs_in ? GATEWAY_LOGIN : call->method;
    char *url = xasprintf("%s%s", etcd_endpoint(), gateway_path(method));
    char *login = call->logs_in ? json_to_text(json_pack("{ssss}", "name", etcd.files.user,
                                                         "password", etcd.files.password))
                                : NULL;
    struct http_request request = {url, etcd.token, login ? login : call->body, &etcd.files,
                                   .by_line = method == GATEWAY_WATCH};
    call->exchange = http_post(&request, on_reply, call);
    free(login);
    free(url);
    /* Or the time that others have spent in this turn of the loop would count against etcd. */
    event_base_update_cache_time(event_get_base(etcd.timer));
    timer_set(etcd.timer, (method == GATEWAY_RANGE ? RANGE_SECONDS : REQUEST_SECONDS) * SECOND);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
    struct call *call = current_call();
    if (call && etcd.files_problem)
        call_finish(call, &(struct etcd_reply){.error = etcd.files_problem});
    else if (call && call->exchange)
        call_break_off(call, "no answer in time");
    else if (call)
        call_send(call);
}

/* Takes over `body`. */
static struct call *call_add(enum gateway_method method, json_t *body, etcd_callback *callback)
{
    struct call *call = xmalloc(sizeof *call);
    *call = (struct call){
        .method = method, .body = json_to_text(body), .callback = callback, .turn = etcd.turn};
    TAILQ_INSERT_TAIL(&etcd.calls, call, link);
    call_unsend(call);
    return call;
}

void etcd_range(const char *prefix, etcd_callback *callback)
{
    call_add(GATEWAY_RANGE, gateway_range(prefix), callback);
}

void etcd_write(const struct etcd_write *write, etcd_callback *callback)
{
    call_add(GATEWAY_TXN, gateway_txn(write), callback);
}

void etcd_grant(unsigned seconds, etcd_callback *callback)
{
    call_add(GATEWAY_GRANT, gateway_number("TTL", seconds), callback);
}

void etcd_keep_alive(int64_t lease, etcd_callback *callback)
{
    call_add(GATEWAY_KEEP_ALIVE, gateway_number("ID", lease), callback);
}

void etcd_revoke(int64_t lease, etcd_callback *callback)
{
    call_add(GATEWAY_REVOKE, gateway_number("ID", lease), callback);
}

void etcd_watch(const char *prefix, int64_t from_revision, etcd_callback *callback)
{
    etcd_unwatch();
    etcd.watch = call_add(GATEWAY_WATCH, gateway_watch(prefix, from_revision), callback);
    etcd.watch->from_revision = from_revision;
}

void etcd_unwatch(void)
{
    if (etcd.watch)
        call_free(etcd.watch);
}

void etcd_open(struct event_base *base, const struct config *config)
{
    http_open(base);
    etcd = (struct etcd){.config = config, .timer = allocated(evtimer_new(base, on_timer, NULL))};
    TAILQ_INIT(&etcd.calls);
    etcd.files_problem = etcd_files_read(&etcd.files, config, NULL);
}

static bool same_text(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

void etcd_reconfigure(const struct config *config)
{
    struct etcd_files files;
    char *problem = etcd_files_read(&files, config, NULL);
    if (problem) {
        log_warning("%s; etcd's earlier certificates and password stay in use", problem);
        free(problem);
        return;
    }
    bool same_login =
        same_text(files.user, etcd.files.user) && same_text(files.password, etcd.files.password);
    etcd_files_free(&etcd.files);
    etcd.files = files;
    free(etcd.files_problem);
    etcd.files_problem = NULL;
    if (same_login)
        return;

    set_login(false, NULL);
    if (current_call() && current_call()->logs_in)
        call_unsend(current_call());
}

void etcd_close(void)
{
    for (struct call *call = TAILQ_FIRST(&etcd.calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        call_free(call);
    }
    http_close();
    event_free(etcd.timer);
    etcd_files_free(&etcd.files);
    free(etcd.files_problem);
    free(etcd.token);
}
