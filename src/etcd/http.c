#include "etcd/http.h"

#include <curl/curl.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/timer.h"

enum { BODY_SIZE_MAX = 64 << 20, IDLE_CONNECTIONS_MAX = 8, STATUS_OK = 200 };

static struct {
    struct event_base *base;
    CURLM *multi;
    struct event *timer;
} http;

struct http_exchange {
    CURL *easy;
    struct curl_slist *headers;
    http_callback *callback;
    void *context;
    struct event *news; /* calls back from the loop, since libcurl cannot be re-entered */
    struct evbuffer *body;
    bool by_line;
    bool done;
    const char *error;
    char detail[CURL_ERROR_SIZE];
};

static long exchange_status(const struct http_exchange *exchange)
{
    long status = 0;
    curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static void exchange_finish(struct http_exchange *exchange, CURLcode result)
{
    if (result != CURLE_OK && !exchange->error)
        exchange->error = exchange->detail[0] ? exchange->detail : curl_easy_strerror(result);
    exchange->done = true;
    event_active(exchange->news, 0, 0);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct http_exchange *exchange = context;
    size_t length = size * count;
    if (evbuffer_add(exchange->body, bytes, length) != 0 ||
        evbuffer_get_length(exchange->body) > BODY_SIZE_MAX) {
        exchange->error = "the reply is too large";
        return CURL_WRITEFUNC_ERROR;
    }
    if (exchange->by_line && memchr(bytes, '\n', length))
        event_active(exchange->news, 0, 0);
    return length;
}

/* One callback a turn, and last of all, because it may cancel the exchange. */
static void on_news(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct http_exchange *exchange = context;
    struct http_reply reply = {.status = exchange_status(exchange)};
    char *line = exchange->by_line && reply.status == STATUS_OK
                     ? evbuffer_readln(exchange->body, &reply.length, EVBUFFER_EOL_LF)
                     : NULL;
    if (line) {
        reply.body = line;
        event_active(exchange->news, 0, 0);
        exchange->callback(&reply, exchange->context);
        free(line);
        return;
    }
    if (!exchange->done)
        return;
    reply.last = true;
    reply.error = exchange->error;
    reply.length = reply.error ? 0 : evbuffer_get_length(exchange->body);
    reply.body = reply.length ? allocated(evbuffer_pullup(exchange->body, -1)) : "";
    exchange->callback(&reply, exchange->context);
    http_cancel(exchange);
}

/* For the timer too: its descriptor is -1, which is CURL_SOCKET_TIMEOUT. */
static void on_event(evutil_socket_t fd, short what, void *context)
{
    (void)context;
    int readiness =
        (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0);
    int count = 0;
    curl_multi_socket_action(http.multi, fd, readiness, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(http.multi, &count));) {
        char *exchange = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
        if (message->msg == CURLMSG_DONE)
            exchange_finish((void *)exchange, message->data.result);
    }
}

static int watch_socket(CURL *easy, curl_socket_t fd, int wanted, void *context, void *earlier)
{
    (void)easy, (void)context;
    struct event *event = NULL;
    if (earlier)
        event_free(earlier);
    if (wanted != CURL_POLL_REMOVE) {
        int what = (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0);
        event = allocated(event_new(http.base, fd, (short)(what | EV_PERSIST), on_event, NULL));
        event_add(event, NULL);
    }
    curl_multi_assign(http.multi, fd, event);
    return 0;
}

static int set_timer(CURLM *multi, long milliseconds, void *context)
{
    (void)multi, (void)context;
    if (milliseconds < 0)
        evtimer_del(http.timer);
    else
        timer_set(http.timer, (uint64_t)milliseconds * MILLISECOND);
    return 0;
}

static int close_on_exec(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context, (void)purpose;
    return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? CURL_SOCKOPT_OK : CURL_SOCKOPT_ERROR;
}

void http_open(struct event_base *base)
{
    http.base = base;
    http.multi = allocated(curl_global_init(CURL_GLOBAL_DEFAULT) ? NULL : curl_multi_init());
    http.timer = allocated(evtimer_new(base, on_event, NULL));
    curl_multi_setopt(http.multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(http.multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(http.multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTIONS_MAX);
}

/* No curl_global_cleanup(): an abandoned name lookup may still be running on its thread. */
void http_close(void)
{
    curl_multi_cleanup(http.multi);
    event_free(http.timer);
}

static void set_pem(CURL *easy, CURLoption option, char *text)
{
    if (text)
        curl_easy_setopt(easy, option, (&(struct curl_blob){text, strlen(text), CURL_BLOB_COPY}));
}

/* libcurl reuses a connection only for the same certificates, so new ones apply at once. */
static void set_tls(CURL *easy, const struct etcd_files *tls)
{
    if (tls->ca) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    set_pem(easy, CURLOPT_CAINFO_BLOB, tls->ca);
    set_pem(easy, CURLOPT_SSLCERT_BLOB, tls->cert);
    set_pem(easy, CURLOPT_SSLKEY_BLOB, tls->key);
}

static void set_transport(CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_PROXY, ""); /* whatever the environment says */
    /* A connection to each exchange, so that cancelling one drops a connection that is stuck. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    /* Nothing else shows that a quiet watch has lost its connection. */
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, 5L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, 1L);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, close_on_exec);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* Without this, cancelling waits for the thread that is looking up the name. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
    /* A node that comes back at another address is found at once. */
    curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
}

struct http_exchange *http_post(const struct http_request *request, http_callback *callback,
                                void *context)
{
    CURL *easy = allocated(curl_easy_init());
    struct http_exchange *exchange = xmalloc(sizeof *exchange);
    *exchange = (struct http_exchange){
        .easy = easy,
        .callback = callback,
        .context = context,
        .news = allocated(event_new(http.base, -1, 0, on_news, exchange)),
        .body = allocated(evbuffer_new()),
        .by_line = request->by_line,
    };
    /* With `hasleader`, a node that is cut off from the others refuses calls and ends watches. */
    char *authorization = xasprintf("Authorization: %s", request->token ? request->token : "");
    const char *headers[] = {
        "Content-Type: application/json", "Grpc-Metadata-hasleader: true", authorization,
        "Expect:"}; /* libcurl drops an empty one, and this saves a round trip */
    for (size_t i = 0; i < ARRAY_LENGTH(headers); i++)
        exchange->headers = allocated(curl_slist_append(exchange->headers, headers[i]));
    free(authorization);

    set_transport(easy);
    set_tls(easy, request->tls);
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->headers);
    curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, request->body);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->detail);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, exchange);
    if (curl_multi_add_handle(http.multi, easy) != CURLM_OK)
        exchange_finish(exchange, CURLE_FAILED_INIT);
    return exchange;
}

void http_cancel(struct http_exchange *exchange)
{
    if (!exchange)
        return;
    curl_multi_remove_handle(http.multi, exchange->easy);
    curl_easy_cleanup(exchange->easy);
    curl_slist_free_all(exchange->headers);
    event_free(exchange->news);
    evbuffer_free(exchange->body);
    free(exchange);
}
