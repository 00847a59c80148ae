#include "etcd/etcd.h"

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
    struct etcd *etcd;
    TAILQ_ENTRY(call) link;
    enum gateway_method method;
    char *body;
    int64_t from_revision; /* of a watch */
    etcd_callback *callback;
    void *context;
    struct event *timer;            /* the deadline, or at once when there is an `error` */
    char *error;                    /* that is still to be delivered */
    struct http_exchange *exchange; /* NULL while it waits for a login */
    size_t turn;                    /* these two are as they were when it was sent */
    char *token;
    bool resent;
};

struct etcd {
    struct event_base *base;
    struct http *http;
    char **endpoints;
    size_t endpoint_count;
    size_t turn; /* counts the endpoints that have failed, and so picks the one in use */
    struct etcd_files files;
    char *files_problem; /* while they have never been read */
    bool logged_in;
    char *token; /* NULL too when etcd asks for no login */
    TAILQ_HEAD(, call) calls;
    struct call *login;
    struct call *watch;
};

static void call_send(struct call *call);

static const char *endpoint_at(const struct etcd *etcd, size_t turn)
{
    return etcd->endpoints[turn % etcd->endpoint_count];
}

const char *etcd_endpoint(const struct etcd *etcd)
{
    return endpoint_at(etcd, etcd->turn);
}

static void call_free(struct call *call)
{
    struct etcd *etcd = call->etcd;
    if (etcd->watch == call)
        etcd->watch = NULL;
    if (etcd->login == call)
        etcd->login = NULL;
    TAILQ_REMOVE(&etcd->calls, call, link);
    http_cancel(call->exchange);
    event_free(call->timer);
    free(call->body);
    free(call->error);
    free(call->token);
    free(call);
}

static void call_finish(struct call *call, const struct etcd_reply *reply)
{
    etcd_callback *callback = call->callback;
    void *context = call->context;
    call_free(call);
    if (callback)
        callback(reply, context);
}

/* Fails the call from the loop, so that no callback runs while other calls are being visited. */
static void call_fail_later(struct call *call, const char *error)
{
    http_cancel(call->exchange);
    call->exchange = NULL;
    call->error = xstrdup(error);
    timer_set(call->timer, 0);
}

static void blot_out(char *text, const char *secret)
{
    for (char *at = text; secret && (at = strstr(at, secret)); at += strlen(secret))
        memset(at, '*', strlen(secret));
}

/* A short printable line, whatever the server put in `cause`. The caller frees it. */
static char *call_error(const struct call *call, const char *cause)
{
    bool login = call->method == GATEWAY_LOGIN;
    char *text = xstrdup(cause);
    blot_out(text, login ? call->etcd->files.password : call->token);
    for (char *at = text; *at; at++)
        if (!isprint((unsigned char)*at))
            *at = '?';
    char *error = xasprintf("%s: %s%.*s", endpoint_at(call->etcd, call->turn),
                            login ? "cannot log in: " : "", CAUSE_LENGTH_MAX, text);
    free(text);
    return error;
}

static void on_login(const struct etcd_reply *reply, void *context)
{
    struct etcd *etcd = context;
    for (struct call *call = TAILQ_FIRST(&etcd->calls); call; call = TAILQ_NEXT(call, link)) {
        if (call->exchange || call->error) /* it does not wait for the login */
            continue;
        if (reply->error)
            call_fail_later(call, reply->error);
        else
            call_send(call);
    }
}

/* The calls that wait for it fail with `error`, or start over if that is NULL. */
static void abandon_login(struct etcd *etcd, const char *error)
{
    if (!etcd->login)
        return;
    call_free(etcd->login);
    on_login(&(struct etcd_reply){.error = error}, etcd);
}

/* Many calls fail with one endpoint, and only the first may move on, or a good one is skipped. */
static void leave_endpoint(const struct call *failed, const char *error)
{
    struct etcd *etcd = failed->etcd;
    if (failed->turn != etcd->turn)
        return;
    etcd->turn++;
    if (etcd->watch && etcd->watch != failed && etcd->watch->exchange)
        call_fail_later(etcd->watch, error);
    if (etcd->login != failed)
        abandon_login(etcd, error);
}

static void call_fail(struct call *call, const struct gateway_message *message)
{
    char *error = call_error(call, message->cause);
    struct etcd_reply reply = message->reply;
    reply.error = error;
    reply.count = 0;
    if (message->outcome == GATEWAY_UNAVAILABLE)
        leave_endpoint(call, error);
    call_finish(call, &reply);
    free(error);
}

static void call_break_off(struct call *call, const char *cause)
{
    call_fail(call,
              &(struct gateway_message){.outcome = GATEWAY_UNAVAILABLE, .cause = (char *)cause});
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct call *call = context;
    if (!call->error) {
        call_break_off(call, "no answer in time");
        return;
    }
    char *error = call->error;
    call->error = NULL;
    call_finish(call, &(struct etcd_reply){.error = error});
    free(error);
}

/* Takes over `body`. */
static struct call *call_create(struct etcd *etcd, enum gateway_method method, json_t *body,
                                etcd_callback *callback, void *context)
{
    struct call *call = xmalloc(sizeof *call);
    *call = (struct call){
        .etcd = etcd,
        .method = method,
        .body = json_to_text(body),
        .callback = callback,
        .context = context,
        .timer = allocated(evtimer_new(etcd->base, on_timer, call)),
    };
    TAILQ_INSERT_TAIL(&etcd->calls, call, link);
    /* Or the time that the caller has spent in this turn of the loop would count against etcd. */
    event_base_update_cache_time(etcd->base);
    timer_set(call->timer, (method == GATEWAY_RANGE ? RANGE_SECONDS : REQUEST_SECONDS) * SECOND);
    return call;
}

static void set_login(struct etcd *etcd, bool logged_in, const char *token)
{
    free(etcd->token);
    etcd->token = token ? xstrdup(token) : NULL;
    etcd->logged_in = logged_in;
}

/* etcd did nothing with the call, so it is safe to send again. */
static void call_resend(struct call *call)
{
    struct etcd *etcd = call->etcd;
    bool renewed = etcd->token && (!call->token || strcmp(call->token, etcd->token) != 0);
    if (!renewed)
        set_login(etcd, false, NULL);
    http_cancel(call->exchange);
    call->exchange = NULL;
    call->resent = true;
    call_send(call);
}

static void watch_take(struct call *watch, const struct gateway_message *message)
{
    /* After a wipe, the watch would wait in silence for etcd to count that far again. */
    if (message->created && message->reply.revision + 1 < watch->from_revision) {
        call_fail(watch, &(struct gateway_message){
                             GATEWAY_REFUSED, "etcd has not reached the revision to watch from",
                             .reply = message->reply});
        return;
    }
    evtimer_del(watch->timer);
    if (message->reply.count && watch->callback)
        watch->callback(&message->reply, watch->context);
}

static void call_take(struct call *call, const struct gateway_message *message)
{
    struct etcd *etcd = call->etcd;
    enum gateway_outcome outcome = message->outcome;
    if (call == etcd->login && (outcome == GATEWAY_DONE || outcome == GATEWAY_HAS_NO_LOGIN)) {
        set_login(etcd, true, message->token);
        call_finish(call, &message->reply);
    } else if (outcome == GATEWAY_NEEDS_LOGIN && etcd->files.user && call != etcd->login &&
               !call->resent) {
        call_resend(call);
    } else if (outcome != GATEWAY_DONE) {
        call_fail(call, message);
    } else if (call == etcd->watch) {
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
    struct gateway_message message =
        gateway_read(call->method, reply->status, reply->body, reply->length);
    if (call == call->etcd->watch && reply->last &&
        (message.outcome == GATEWAY_DONE || !reply->length))
        call_break_off(call, "the watch was closed");
    else
        call_take(call, &message);
    gateway_message_free(&message);
}

static void call_post(struct call *call)
{
    struct etcd *etcd = call->etcd;
    call->turn = etcd->turn;
    free(call->token);
    call->token = etcd->token ? xstrdup(etcd->token) : NULL;

    char *url = xasprintf("%s%s", etcd_endpoint(etcd), gateway_path(call->method));
    struct http_request request = {url, call->token, call->body, &etcd->files,
                                   .by_line = call->method == GATEWAY_WATCH};
    call->exchange = http_post(etcd->http, &request, on_reply, call);
    free(url);
}

static void call_send(struct call *call)
{
    struct etcd *etcd = call->etcd;
    call->turn = etcd->turn;
    if (etcd->files_problem) {
        call_fail_later(call, etcd->files_problem);
    } else if (!etcd->files.user || etcd->logged_in) {
        call_post(call);
    } else if (!etcd->login) {
        json_t *body =
            json_pack("{ssss}", "name", etcd->files.user, "password", etcd->files.password);
        etcd->login = call_create(etcd, GATEWAY_LOGIN, body, on_login, etcd);
        call_post(etcd->login);
    }
}

void etcd_range(struct etcd *etcd, const char *prefix, etcd_callback *callback, void *context)
{
    call_send(call_create(etcd, GATEWAY_RANGE, gateway_range(prefix), callback, context));
}

void etcd_txn(struct etcd *etcd, const struct etcd_compare *compares, size_t compare_count,
              const struct etcd_op *ops, size_t op_count, etcd_callback *callback, void *context)
{
    json_t *body = gateway_txn(compares, compare_count, ops, op_count);
    call_send(call_create(etcd, GATEWAY_TXN, body, callback, context));
}

void etcd_grant(struct etcd *etcd, unsigned seconds, etcd_callback *callback, void *context)
{
    call_send(call_create(etcd, GATEWAY_GRANT, gateway_number("TTL", seconds), callback, context));
}

void etcd_keep_alive(struct etcd *etcd, int64_t lease, etcd_callback *callback, void *context)
{
    call_send(
        call_create(etcd, GATEWAY_KEEP_ALIVE, gateway_number("ID", lease), callback, context));
}

void etcd_revoke(struct etcd *etcd, int64_t lease, etcd_callback *callback, void *context)
{
    call_send(call_create(etcd, GATEWAY_REVOKE, gateway_number("ID", lease), callback, context));
}

void etcd_watch(struct etcd *etcd, const char *prefix, int64_t from_revision,
                etcd_callback *callback, void *context)
{
    json_t *body = gateway_watch(prefix, from_revision);
    etcd_unwatch(etcd);
    etcd->watch = call_create(etcd, GATEWAY_WATCH, body, callback, context);
    etcd->watch->from_revision = from_revision;
    call_send(etcd->watch);
}

void etcd_unwatch(struct etcd *etcd)
{
    if (etcd->watch)
        call_free(etcd->watch);
}

struct etcd *etcd_open(struct event_base *base, const struct config *config)
{
    struct etcd *etcd = xmalloc(sizeof *etcd);
    *etcd = (struct etcd){
        .base = base,
        .http = http_open(base),
        .endpoints = xcalloc(config->etcd_count, sizeof *etcd->endpoints),
        .endpoint_count = config->etcd_count,
    };
    TAILQ_INIT(&etcd->calls);
    for (size_t i = 0; i < config->etcd_count; i++)
        etcd->endpoints[i] = xstrdup(config->etcd[i]);
    etcd->files_problem = etcd_files_read(&etcd->files, config, NULL);
    return etcd;
}

static bool same_text(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

void etcd_reconfigure(struct etcd *etcd, const struct config *config)
{
    struct etcd_files files;
    char *problem = etcd_files_read(&files, config, NULL);
    if (problem) {
        log_warning("%s; etcd's earlier certificates and password stay in use", problem);
        free(problem);
        return;
    }
    bool same_login =
        same_text(files.user, etcd->files.user) && same_text(files.password, etcd->files.password);
    etcd_files_free(&etcd->files);
    etcd->files = files;
    free(etcd->files_problem);
    etcd->files_problem = NULL;
    if (same_login)
        return;

    set_login(etcd, false, NULL);
    abandon_login(etcd, NULL);
}

void etcd_close(struct etcd *etcd)
{
    if (!etcd)
        return;
    for (struct call *call = TAILQ_FIRST(&etcd->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        call_free(call);
    }
    http_close(etcd->http);
    for (size_t i = 0; i < etcd->endpoint_count; i++)
        free(etcd->endpoints[i]);
    free(etcd->endpoints);
    etcd_files_free(&etcd->files);
    free(etcd->files_problem);
    free(etcd->token);
    free(etcd);
}
