/*
 *   dial -> wait for this process's earlier dumps of the server -> `version`
 *                                                                      v
 *   `lru_crawler metadump hash` <------- the crawler is idle ------ `stats`
 *               ^                                                      v
 *               `--- it has no reader, so it cannot stall --- `stats conns`
 *
 * Only `hash` finds the items that change lists meanwhile. The server's own crawl can go on for
 * ever, unless a request for a dump tells it to give way.
 */
#include "backend/keydump.h"

#include <event2/http.h>
#include <stdlib.h>

#include "backend/line_client.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/loop.h"
#include "protocol/command.h"

#define BUSY_PATIENCE (3 * SECOND)
#define TURN_POLL (2 * MILLISECOND)
/* memcached 1.6.18 can crash if its reader leaves just before the end, so short dumps finish. */
#define DRAIN_TIME (100 * MILLISECOND)
enum { DRAIN_KEYS = 200000 }; /* more than the sockets hold */

enum step { STEP_TURN, STEP_VERSION, STEP_STATS, STEP_CONNS, STEP_KEYS, STEP_OVER };

struct keydump {
    struct keydump_order order;
    enum step step;
    enum keydump_result result; /* with its cause, once it is over */
    const char *cause;
    uint64_t cancelled_at;  /* or 0 */
    uint64_t waiting_since; /* for its turn, or for the server */

    /* What the statistics say. */
    bool is_proxy;
    bool is_empty;
    bool has_hash_table;
    bool is_crawling;
    bool is_busy;
    uint64_t item_count;

    uint64_t keys_listed;
    bool goes_by_class;

    struct line_client *client;
    struct event *timer;

    /* Other threads read these. */
    uint64_t machine;
    const struct loop *loop;
    TAILQ_ENTRY(keydump) entry;
};

/* Of all threads, oldest first. */
static TAILQ_HEAD(, keydump) dumps = TAILQ_HEAD_INITIALIZER(dumps);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool has_turn(const struct keydump *dump)
{
    pthread_mutex_lock(&mutex);
    const struct keydump *first = TAILQ_FIRST(&dumps);
    while (first->machine != dump->machine)
        first = TAILQ_NEXT(first, entry);
    pthread_mutex_unlock(&mutex);
    return first == dump;
}

static void dump_free(struct keydump *dump)
{
    event_free(dump->timer);
    line_client_close(&dump->client);
    pthread_mutex_lock(&mutex);
    TAILQ_REMOVE(&dumps, dump, entry);
    pthread_mutex_unlock(&mutex);
    free(dump);
}

/* The timer tells the caller. */
static void end(struct keydump *dump, enum keydump_result result, const char *cause)
{
    dump->step = STEP_OVER;
    dump->result = result;
    dump->cause = cause;
    line_client_close(&dump->client);
    loop_timer_start(dump->timer, 0);
}

static void ask(struct keydump *dump, enum step step, const char *line)
{
    dump->step = step;
    dump->waiting_since = clock_now();
    line_client_send(dump->client, line);
}

/* Leaves `number` alone unless the field is `prefix` and a number. */
static inline void take_number(struct span field, const char *prefix, uint64_t *number)
{
    uint64_t found;
    if (span_starts_with(field, prefix) && text_to_u64(span_after(field, strlen(prefix)), &found))
        *number = found;
}

/* False for any line but `key=URI-ENCODED ... cas=TOKEN ... size=BYTES ...`. */
static bool take_key(const struct keydump *dump, struct span line)
{
    struct dumped_key key = {.line = line};
    struct span field = span_next_word(&line);
    if (!span_starts_with(field, "key="))
        return false;
    if (dump->cancelled_at)
        return true;
    char *encoded = allocated(strndup(field.start, field.length));
    char *decoded = allocated(evhttp_uridecode(encoded + strlen("key="), 0, &key.length));
    key.text = decoded;
    uint64_t size = 0;
    while ((field = span_next_word(&line)).length > 0) {
        take_number(field, "cas=", &key.cas);
        take_number(field, "size=", &size);
        take_number(field, "flags=", &key.client_flags);
        take_number(field, "cls=", &key.slab_class);
        if (!span_is(field, "exp=-1"))
            take_number(field, "exp=", &key.expires_at);
    }
    key.item_size = size;

    bool valid = key.length > 0 && key.length <= KEY_MAX;
    if (valid)
        dump->order.on_key(dump->order.context, &key);
    free(encoded);
    free(decoded);
    return valid;
}

static void ask_by_class(struct keydump *dump)
{
    dump->goes_by_class = true;
    ask(dump, STEP_KEYS, "lru_crawler metadump all\r\n");
}

static void take_last_line(struct keydump *dump, struct span line)
{
    if (span_is(line, "END"))
        end(dump, KEYDUMP_COMPLETE, NULL);
    else if (span_starts_with(line, "BUSY") || span_starts_with(line, "ERROR locked"))
        end(dump, KEYDUMP_BUSY, "is busy with another crawl");
    else if (span_starts_with(line, "BADCLASS") && dump->order.is_for_sample &&
             !dump->goes_by_class && !dump->cancelled_at)
        ask_by_class(dump);
    else if (span_starts_with(line, "BADCLASS"))
        end(dump, KEYDUMP_REFUSED, "is too old to list every key: it needs memcached 1.6.9");
    else
        end(dump, KEYDUMP_REFUSED, "refuses `lru_crawler metadump'");
}

static void take_statistic(struct keydump *dump, struct span line)
{
    span_next_word(&line); /* STAT */
    struct span name = span_next_word(&line);
    struct span value = span_next_word(&line);
    /* In proxy mode memcached would list its own cache, which is empty. */
    dump->is_proxy |= span_is(name, "proxy_conn_requests");
    if (span_is(name, "curr_items") && text_to_u64(value, &dump->item_count))
        dump->is_empty = dump->item_count <= dump->order.negligible_items;
    dump->is_crawling |= span_is(name, "lru_crawler_running") && !span_is(value, "0");
    if (span_is(name, "hash_is_expanding")) {
        dump->has_hash_table = true;
        dump->is_busy |= !span_is(value, "0"); /* the crawler would wait for that, with its lock */
    }
    dump->is_busy |= span_is(value, "conn_watch"); /* the state of a dump's reader */
}

static void judge_statistics(struct keydump *dump)
{
    if (dump->is_proxy)
        end(dump, KEYDUMP_REFUSED, "is a proxy, which cannot list the keys behind it");
    else if (dump->is_empty && dump->has_hash_table)
        end(dump, KEYDUMP_COMPLETE, NULL);
    else if (dump->is_busy)
        end(dump, KEYDUMP_BUSY, "is busy with another crawl");
    else if (dump->is_crawling && dump->step == STEP_STATS)
        ask(dump, STEP_CONNS, "stats conns\r\n");
    else
        ask(dump, STEP_KEYS, "lru_crawler metadump hash\r\n");
}

static bool may_leave(const struct keydump *dump)
{
    return dump->cancelled_at && clock_now() > dump->cancelled_at + DRAIN_TIME &&
           llabs((long long)(dump->item_count - dump->keys_listed)) > DRAIN_KEYS;
}

static void on_line(void *context, struct span line)
{
    struct keydump *dump = context;
    dump->waiting_since = clock_now();
    if (may_leave(dump)) {
        dump_free(dump);
    } else if (dump->step == STEP_KEYS) {
        dump->keys_listed++;
        /* Newer servers open the list with OK. */
        if (!span_is(line, "OK") && !take_key(dump, line))
            take_last_line(dump, line);
    } else if (dump->step == STEP_VERSION && span_starts_with(line, "VERSION ")) {
        ask(dump, STEP_STATS, "stats\r\n");
    } else if (dump->step <= STEP_VERSION) {
        end(dump, KEYDUMP_FAILED, "turns a new connection away");
    } else if (span_starts_with(line, "STAT ")) {
        take_statistic(dump, line);
    } else if (span_is(line, "END")) {
        judge_statistics(dump);
    } else {
        end(dump, KEYDUMP_REFUSED, "refuses `stats'");
    }
}

static void on_lost(void *context)
{
    struct keydump *dump = context;
    if (dump->step == STEP_STATS)
        end(dump, KEYDUMP_REFUSED, "hangs up on `stats', as a proxy does that cannot list keys");
    else
        end(dump, KEYDUMP_FAILED, dump->step <= STEP_VERSION ? "cannot be reached" : "broke off");
}

static void try_turn(struct keydump *dump)
{
    if (has_turn(dump)) {
        loop_timer_start(dump->timer, dump->order.patience);
        ask(dump, STEP_VERSION, "version\r\n");
    } else if (clock_now() >= dump->waiting_since + dump->order.patience) {
        end(dump, KEYDUMP_BUSY, "is busy with another listing");
    } else {
        loop_timer_start(dump->timer, TURN_POLL);
    }
}

static void report(struct keydump *dump, enum keydump_result result, const char *cause)
{
    struct keydump_order order = dump->order;
    bool is_wanted = !dump->cancelled_at;
    keydump_cancel(&dump);
    if (is_wanted)
        order.on_end(order.context, result, cause);
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct keydump *dump = context;
    uint64_t due = dump->waiting_since + dump->order.patience;
    clock_refresh();
    if (dump->step == STEP_TURN)
        try_turn(dump);
    else if (dump->step == STEP_OVER)
        report(dump, dump->result, dump->cause);
    else if (clock_now() < due)
        loop_timer_start(dump->timer, due - clock_now());
    else
        report(dump, KEYDUMP_FAILED, "does not answer");
}

struct keydump *keydump_start(struct server *server, const struct keydump_order *order)
{
    static const struct line_handler handler = {on_line, on_lost};
    struct keydump *dump = xmalloc(sizeof *dump);
    *dump = (struct keydump){.order = *order,
                             .waiting_since = clock_now(),
                             .client = line_client_open(server, loop_base(), &handler, dump),
                             .timer = loop_timer(on_timer, dump),
                             .machine = server->machine,
                             .loop = loop_current()};
    loop_timer_start(dump->timer, 0);
    if (!dump->client || !server_is_admitted(server))
        on_lost(dump);
    pthread_mutex_lock(&mutex);
    TAILQ_INSERT_TAIL(&dumps, dump, entry);
    pthread_mutex_unlock(&mutex);
    return dump;
}

/* A dump that was asked for keeps its turn until the server answers, so that it is not repeated. */
void keydump_cancel(struct keydump **dump)
{
    if (*dump && (*dump)->step == STEP_KEYS)
        (*dump)->cancelled_at = clock_now();
    else if (*dump)
        dump_free(*dump);
    *dump = NULL;
}

static struct keydump *first_of_this_thread(void)
{
    struct keydump *dump;
    pthread_mutex_lock(&mutex);
    TAILQ_FOREACH (dump, &dumps, entry)
        if (dump->loop == loop_current())
            break;
    pthread_mutex_unlock(&mutex);
    return dump;
}

size_t keydumps_count(void)
{
    size_t count = 0;
    const struct keydump *dump;
    pthread_mutex_lock(&mutex);
    TAILQ_FOREACH (dump, &dumps, entry)
        count++;
    pthread_mutex_unlock(&mutex);
    return count;
}

void keydumps_stop(void)
{
    for (struct keydump *dump; (dump = first_of_this_thread());)
        dump_free(dump);
}

bool keydump_stays_busy(uint64_t *since, enum keydump_result result)
{
    if (result != KEYDUMP_BUSY)
        *since = 0;
    else if (*since == 0)
        *since = clock_now();
    return *since && clock_now() >= *since + BUSY_PATIENCE;
}
