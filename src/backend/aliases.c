/*
 *   `version` -> `stats` -> no other server has that pid and start time ------------> known
 *                   `-> they all `add` one new key, each with its own id -> they all `get` it
 *
 * Those that read the same id are one memcached. The statistics alone prove nothing, since
 * containers share pid 1 and may start in one second. They only spare most servers the write. A
 * server that gives none, or cannot store the key, stays a memcached of its own.
 */
#include "backend/aliases.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "backend/handshake.h"
#include "backend/line_client.h"
#include "backend/own.h"
#include "base/alloc.h"
#include "base/freelist.h"
#include "base/log.h"
#include "base/timer.h"
#include "placement/tenancy.h"

#define PATIENCE SECOND /* for which a silent server holds up a file, or a comparison */
#define LEASE_PATIENCE (50 * MILLISECOND) /* and the first lease */
#define BUSY_TICK (50 * MILLISECOND)
#define IDLE_TICK (200 * MILLISECOND)

/* Of servers that are in use. After an upgrade all are due, and clients would wait behind them. */
enum { RECHECKS_AT_ONCE = 4 };

/* From STEP_ADD on, the server is in the comparison. */
enum step { STEP_IDLE, STEP_VERSION, STEP_STATS, STEP_ADD, STEP_ADDED, STEP_GET, STEP_GOT, STEPS };
enum progress { CHECK_DUE, CHECK_TO_COMPARE, CHECK_DONE };

struct process {
    uint64_t pid; /* or 0 */
    uint64_t started;
};

struct alias_check {
    struct server *server;
    struct endpoint endpoint; /* that all the rest is about */
    uint64_t connects;        /* the janitor's, when this check began */
    uint64_t disconnects;     /* likewise */
    struct process process;
    struct process reading; /* from the reply that is coming in */
    uint64_t value;         /* that it has read, or 0 */
    bool has_stored;
    bool has_failed; /* since it was last done */
    bool is_in_file; /* of aliases_prepare() */
    enum progress progress;
    enum step step;
    uint64_t began;
    uint64_t step_began;
    struct line_client *client;
    LIST_ENTRY(alias_check) entry;
};

static struct {
    struct event_base *base;
    struct event *timer;
    void (*rebuild)(void);
    void (*prepared)(void);
    const struct snapshot *snapshot;
    uint64_t timeout;
    uint64_t last_began; /* of any check */
    bool has_news;       /* for tenancy_review() */
    bool is_outdated;
    char key[SCRATCH_KEY_SIZE];
    size_t at_step[STEPS]; /* how many checks; STEP_IDLE's means nothing */
    LIST_HEAD(, alias_check) checks;
} aliases;

/* Declares `name`. */
#define FOR_EACH_CHECK(name)                                                \
    for (struct alias_check * (name) = LIST_FIRST(&aliases.checks); (name); \
         (name) = LIST_NEXT(name, entry))

static void set_step(struct alias_check *check, enum step step)
{
    aliases.at_step[check->step]--;
    aliases.at_step[step]++;
    check->step = step;
    check->step_began = clock_now();
    if (step == STEP_IDLE)
        line_client_close(&check->client);
    timer_set(aliases.timer, 0);
}

static void finish(struct alias_check *check, enum progress progress)
{
    check->progress = progress;
    check->has_failed = progress == CHECK_DUE || (check->has_failed && progress != CHECK_DONE);
    set_step(check, STEP_IDLE);
}

static bool is_same_process(struct process a, struct process b)
{
    return a.pid && a.pid == b.pid && a.started == b.started;
}

static void take_process(struct alias_check *check, struct process process)
{
    /* Its address may have come to lead to another pool's memcached. */
    if (check->process.pid && !is_same_process(check->process, process))
        server_renew_admission(check->server);
    check->process = process;
    check->server->boot.id = process.pid ? (uint32_t)XXH3_64bits(&process, sizeof process) | 1 : 0;
    check->server->boot.connection = check->disconnects + 1;
    finish(check, CHECK_TO_COMPARE);
}

static void take_statistic(struct alias_check *check, struct span line)
{
    if (!span_is(span_next_word(&line), "STAT")) {
        take_process(check, check->reading);
        return;
    }
    struct span name = span_next_word(&line);
    uint64_t number;
    if (!text_to_u64(span_next_word(&line), &number))
        return;
    if (span_is(name, "pid"))
        check->reading.pid = number;
    else if (span_is(name, "time") || span_is(name, "uptime"))
        check->reading.started += span_is(name, "time") ? number : -number;
}

static void ask(struct alias_check *check, enum step step, const char *text);

static void on_line(void *context, struct span line)
{
    struct alias_check *check = context;
    if (check->step == STEP_VERSION && span_starts_with(line, "VERSION ")) {
        check->reading = (struct process){0};
        ask(check, STEP_STATS, "stats\r\n");
    } else if (check->step == STEP_STATS) {
        take_statistic(check, line);
    } else if (check->step == STEP_ADD) {
        check->has_stored = span_is(line, "STORED") || span_is(line, "NOT_STORED");
        set_step(check, STEP_ADDED);
    } else if (check->step != STEP_GET) {
        finish(check, CHECK_DUE);
    } else if (!span_starts_with(line, "VALUE ") && !text_to_u64(line, &check->value)) {
        set_step(check, STEP_GOT);
    }
}

/* twemproxy answers `version`, and hangs up on `stats`. */
static void on_lost(void *context)
{
    struct alias_check *check = context;
    if (check->step == STEP_STATS)
        take_process(check, (struct process){0});
    else
        finish(check, CHECK_DUE);
}

static void ask(struct alias_check *check, enum step step, const char *text)
{
    static const struct line_handler handler = {on_line, on_lost};
    if (!check->client)
        check->client = line_client_open(check->server, aliases.base, &handler, check);
    set_step(check, step);
    if (check->client)
        line_client_send(check->client, text);
    else
        finish(check, CHECK_DUE);
}

static bool can_answer(const struct server *server)
{
    return server->endpoint_version && (!server->down || server->answering_since);
}

/* A silent server keeps its turn only for a tick. */
static bool may_recheck(void)
{
    return aliases.at_step[STEP_VERSION] + aliases.at_step[STEP_STATS] < RECHECKS_AT_ONCE ||
           clock_now() >= aliases.last_began + BUSY_TICK;
}

/* A new connection may lead to another memcached, so each lost one brings on a new check. */
static void advance_check(struct alias_check *check)
{
    struct server *server = check->server;
    if (!endpoint_equals(&check->endpoint, &server->endpoint)) {
        set_step(check, STEP_IDLE);
        *check = (struct alias_check){.server = server,
                                      .endpoint = server->endpoint,
                                      .is_in_file = check->is_in_file,
                                      .entry = check->entry};
    }
    bool is_silent = !can_answer(server);
    aliases.has_news |= is_silent != server->aliases.is_silent;
    server->aliases.is_silent = is_silent;
    uint64_t waited = clock_now() - check->step_began;
    if (check->step != STEP_IDLE) {
        /* A dial gets a time-out of its own. The second gets none at first, as others wait. */
        bool dials = check->step == STEP_VERSION || (check->step == STEP_ADD && check->has_failed);
        uint64_t patience = (dials ? 2 : 1) * aliases.timeout;
        /* A comparison holds up other servers, so it goes on without one that has begun to fail. */
        bool drops_out = is_silent || (check->step >= STEP_ADD && server->failures > 0);
        if (check->step == STEP_ADDED || check->step == STEP_GOT ||
            (waited < patience && !drops_out))
            return;
        if (check->step == STEP_STATS && check->has_failed && !is_silent)
            take_process(check, (struct process){0});
        else
            finish(check, CHECK_DUE);
        return;
    }
    uint64_t disconnects = tally_get(&server_janitor_lane(server)->disconnects);
    /* The server may have restarted after the last check, and before the janitor connected. */
    uint64_t connects = tally_get(&server_janitor_lane(server)->connects);
    if (check->disconnects != disconnects ||
        (check->connects != connects && server_is_admitted(server)))
        check->progress = CHECK_DUE;
    uint64_t pause = server_is_admitted(server) ? PATIENCE : BUSY_TICK;
    if (check->progress == CHECK_DUE && !is_silent && (!check->has_failed || waited >= pause) &&
        (!server_is_admitted(server) || may_recheck())) {
        aliases.last_began = clock_now();
        check->connects = connects;
        check->disconnects = disconnects;
        check->began = clock_now();
        ask(check, STEP_VERSION, "version\r\n");
    }
}

static bool is_awaited(enum step last, uint64_t patience)
{
    FOR_EACH_CHECK (check)
        if (check->step != STEP_IDLE && check->step <= last && !check->has_failed &&
            clock_now() < check->began + patience)
            return true;
    return false;
}

static bool may_be_aliases(const struct alias_check *a, const struct alias_check *b)
{
    return (is_same_process(a->process, b->process) || a->server->machine == b->server->machine) &&
           !endpoint_equals(&a->endpoint, &b->endpoint);
}

static void ask_to_add(struct alias_check *check)
{
    char text[KEY_MAX];
    snprintf(text, sizeof text, "add %s 0 600 10\r\n%010" PRIu32 "\r\n", aliases.key,
             check->server->id);
    check->value = 0;
    if (check->step == STEP_IDLE && can_answer(check->server))
        ask(check, STEP_ADD, text);
}

static void begin_comparison(void)
{
    bool has_key = false;
    FOR_EACH_CHECK (check) {
        if (check->progress != CHECK_TO_COMPARE || check->step != STEP_IDLE)
            continue;
        bool is_alone = true;
        FOR_EACH_CHECK (other) {
            if (!may_be_aliases(check, other))
                continue;
            if (!has_key)
                handshake_make_key(aliases.key, OWN_ALIAS_PREFIX);
            has_key = true;
            ask_to_add(other);
            is_alone = false;
        }
        if (is_alone)
            finish(check, CHECK_DONE);
        else
            ask_to_add(check);
    }
}

/* Compares it with the checks before it, which have been judged already. */
static void judge(const struct alias_check *check)
{
    struct server *server = check->server;
    const struct server *twin = NULL;
    bool has_parted = false;
    for (const struct alias_check *other = LIST_FIRST(&aliases.checks); other != check;
         other = LIST_NEXT(other, entry)) {
        if (other->step != STEP_GOT || !other->value)
            continue;
        if (other->value != check->value)
            has_parted |= other->server->machine == server->machine;
        else if (is_same_process(other->process, check->process))
            twin = other->server;
    }
    if (has_parted) {
        log_warning("server %s and its aliases are no longer one memcached", server->address.text);
        server_part_from_aliases(server);
    }
    if (twin && twin->machine != server->machine) {
        log_info("servers %s and %s are one memcached", twin->address.text, server->address.text);
        server_make_alias(server, twin);
    }
}

static void end_comparison(void)
{
    FOR_EACH_CHECK (check)
        if (check->step == STEP_GOT && check->value)
            judge(check);
    char text[KEY_MAX];
    snprintf(text, sizeof text, "delete %s noreply\r\n", aliases.key);
    FOR_EACH_CHECK (check) {
        if (check->step != STEP_GOT)
            continue;
        line_client_send(check->client, text);
        /* A flush may have come between, so it gets a second try. */
        bool is_lost = check->has_stored && !check->value && !check->has_failed;
        /* One that was compared for another's sake may have yet to tell its process. */
        finish(check, is_lost || check->progress == CHECK_DUE ? CHECK_DUE : CHECK_DONE);
    }
    aliases.has_news = true;
}

/* Nobody reads before all have stored, or an eviction could hide one's item from the next. */
static void compare(void)
{
    const size_t *at_step = aliases.at_step;
    if (at_step[STEP_ADD] > 0 || at_step[STEP_GET] > 0)
        return;
    if (at_step[STEP_ADDED] > 0) {
        char text[KEY_MAX];
        snprintf(text, sizeof text, "get %s\r\n", aliases.key);
        FOR_EACH_CHECK (check)
            if (check->step == STEP_ADDED)
                ask(check, STEP_GET, text);
        return;
    }
    if (at_step[STEP_GOT] > 0)
        end_comparison();
    if (!is_awaited(STEP_STATS, PATIENCE))
        begin_comparison();
}

/* Returns whether any is left to admit. */
static bool admit_servers(void)
{
    const struct snapshot *snapshot = aliases.snapshot;
    if (aliases.has_news)
        aliases.is_outdated = !tenancy_review(snapshot);
    aliases.has_news = false;
    bool must_wait = aliases.is_outdated || is_awaited(STEP_GOT, LEASE_PATIENCE);
    bool any_left = false;
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        if (server->admission == ADMISSION_GRANTED || server->admission == ADMISSION_BARRED)
            continue;
        const struct alias_check *check = server->aliases.check;
        bool is_ready = !aliases.is_outdated &&
                        (!check || (check->progress == CHECK_DONE && !server->aliases.is_silent));
        if (is_ready || !must_wait)
            server_set_admission(server, is_ready ? ADMISSION_GRANTED : ADMISSION_OVERDUE);
        any_left |= !is_ready;
    }
    return any_left;
}

/* Until the loop runs, it asks no server that is admitted: an upgrade's clients are waiting. */
static void advance(bool is_in_loop)
{
    clock_refresh();
    FOR_EACH_CHECK (check)
        if (is_in_loop || !server_is_admitted(check->server))
            advance_check(check);
    compare();
    bool is_busy = (aliases.snapshot && admit_servers()) || aliases.prepared;
    FOR_EACH_CHECK (check)
        is_busy |= check->client != NULL;
    if (aliases.is_outdated || (aliases.prepared && !is_awaited(STEP_GOT, 2 * PATIENCE)))
        timer_set(aliases.timer, 0);
    else if (is_busy || !LIST_EMPTY(&aliases.checks))
        timer_set(aliases.timer, is_busy ? BUSY_TICK : IDLE_TICK);
    if (!is_busy)
        freelist_empty();
}

static void drop_unused_checks(void)
{
    for (struct alias_check *check = LIST_FIRST(&aliases.checks), *next; check; check = next) {
        next = LIST_NEXT(check, entry);
        check->is_in_file &= aliases.prepared != NULL;
        if (check->is_in_file ||
            (aliases.snapshot && snapshot_server(aliases.snapshot, check->server->id)))
            continue;
        set_step(check, STEP_IDLE);
        LIST_REMOVE(check, entry);
        check->server->aliases.check = NULL;
        check->server->aliases.is_silent = false;
        server_release(check->server);
        free(check);
    }
}

static void on_timer(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    advance(true);
    if (aliases.is_outdated)
        aliases.rebuild();
    void (*prepared)(void) = aliases.prepared;
    if (prepared && !is_awaited(STEP_GOT, 2 * PATIENCE)) {
        aliases.prepared = NULL;
        prepared();
        drop_unused_checks();
    }
}

static struct alias_check *check_of(struct server *server)
{
    if (!server->aliases.check) {
        server->aliases.check = xcalloc(1, sizeof *server->aliases.check);
        server->aliases.check->server = server_retain(server);
        LIST_INSERT_HEAD(&aliases.checks, server->aliases.check, entry);
    }
    return server->aliases.check;
}

void aliases_start(struct event_base *base, void (*rebuild)(void))
{
    aliases.base = base;
    aliases.timer = allocated(evtimer_new(base, on_timer, NULL));
    aliases.rebuild = rebuild;
    aliases.timeout = PATIENCE;
}

void aliases_stop(void)
{
    aliases.snapshot = NULL;
    aliases.prepared = NULL;
    drop_unused_checks();
    event_free(aliases.timer);
    freelist_empty();
}

void aliases_prepare(const struct config *config, void (*done)(void))
{
    for (const struct pool_config *pool = config->pools; pool < config->pools + config->pool_count;
         pool++) {
        for (size_t i = 0; i < pool->server_count; i++) {
            struct server *server = server_acquire(&pool->servers[i].address);
            if (server->access_origin.round == 0)
                server_set_access(server, pool->access);
            check_of(server)->is_in_file = true;
            server_release(server);
        }
    }
    aliases.prepared = done;
    timer_set(aliases.timer, 0);
}

bool aliases_are_preparing(void)
{
    return aliases.prepared != NULL;
}

/* Otherwise each key has one server and one tenant, and an alias can do no harm. */
static bool needs_checks(const struct snapshot *snapshot)
{
    const struct pool *pool = snapshot->layout->pools;
    bool needs = snapshot->layout->pool_count > 1 || snapshot->wanted->pool_count > 1 ||
                 pool->config->replicas > 1 || snapshot->handovers->progress ||
                 !pool_placed_alike(pool, snapshot->layout, snapshot->wanted);
    for (size_t i = 0; i < snapshot->server_count; i++)
        needs |= server_is_alias(snapshot->servers[i]);
    return needs;
}

void aliases_follow(const struct snapshot *snapshot)
{
    bool is_first = !aliases.snapshot;
    aliases.snapshot = snapshot;
    aliases.timeout = MAX(snapshot->longest_timeout, PATIENCE);
    bool needs = needs_checks(snapshot);
    bool has_tenants = tenancy_applies(snapshot->wanted->config);
    for (size_t i = 0; i < snapshot->server_count; i++) {
        if (needs)
            check_of(snapshot->servers[i]);
        /* It may come back as another tenant's memcached. */
        snapshot->servers[i]->aliases.outage_suspends = has_tenants;
    }
    drop_unused_checks();
    aliases.has_news = true;
    advance(!is_first);
    timer_set(aliases.timer, 0);
}

void aliases_review(void)
{
    aliases.has_news = true;
    timer_set(aliases.timer, 0);
}
