/*
 *   wait for this worker's turn
 *     v
 *   ask every holder for `stats slabs` <--------------------------------.
 *     v                                                                 |
 *   dump each that uses the class ----------- keys move, or a reload ---'
 *   (again, if it is cleaned meanwhile)
 *     v
 *   answer
 */
#include "route/listing.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/link.h"
#include "backend/own.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "route/answer.h"
#include "route/holders.h"
#include "route/keylist.h"
#include "route/slab_stats.h"
#include "stats/counters.h"

enum {
    MEMORY_SHARE = 16, /* of memory_limit, for one list */
    VIEWS_MAX = 8,
    REPEATS_GRANTED = 4, /* of an outdated dump, however long they take */
    CAUSE_SIZE = 256,    /* libmemcached reads lines of up to 350 bytes */
};
#define TICK (10 * MILLISECOND)
#define RETRY_DELAY (50 * MILLISECOND)

struct source {
    struct call call;
    struct listing *listing;
    struct holder holder;
    bool owes_dump;
    uint64_t retry_at;
    unsigned repeats;
    uint64_t first_repeated_at;
};

struct listing {
    struct request *request;
    uint32_t slab_class;
    uint32_t limit;
    uint64_t allowance; /* the longest time without progress */
    uint64_t deadline;  /* for its turn, and then for a busy server */
    struct keylist keys;
    char cause[CAUSE_SIZE]; /* of its failure, or empty */

    struct view *view; /* of this round; NULL before its turn */
    unsigned views_seen;
    unsigned rounds_left;
    struct command question;
    struct source *sources;
    size_t source_count;
    size_t calls;
    struct keydump *dump;
    struct source *dumped;
    uint32_t removals; /* of its server's records, if there were any when it began */
    bool had_records;
    uint32_t dumped_endpoint; /* the version that its server's name had then */
    bool dump_is_outdated;
    TAILQ_ENTRY(listing) entry;
};

static _Thread_local struct {
    TAILQ_HEAD(, listing) line; /* the first has its turn */
    struct event *ticker;       /* NULL while the line is empty */
    struct task advance;
    bool is_halted;
} worker;

void listing_set_arguments(struct command *command, uint32_t slab_class, uint32_t limit)
{
    command->client_flags = slab_class;
    command->value_length = limit;
}

/* The first cause stands. */
__attribute__((format(printf, 2, 3))) static void fail(struct listing *listing, const char *format,
                                                       ...)
{
    if (listing->cause[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(listing->cause, sizeof listing->cause, format, arguments);
    va_end(arguments);
}

static bool is_decided(const struct listing *listing)
{
    return listing->cause[0] || (listing->limit > 0 && listing->keys.count == listing->limit);
}

static const char *address_of(const struct source *source)
{
    return source->holder.server->address.text;
}

/* The keys of a previous owner that is away are misses, and it may never return. */
static void note_absent(struct source *source, const char *how)
{
    if (source->holder.is_owner)
        fail(source->listing, "server %s %s", address_of(source), how);
}

static void on_counted(struct call *call)
{
    struct source *source = CONTAINER_OF(call, struct source, call);
    struct listing *listing = source->listing;
    if (call_succeeded(call) && call->reply)
        source->owes_dump = slab_stats_may_use_class(call->reply, listing->slab_class);
    else if (call->outcome == OUTCOME_TIMEOUT)
        note_absent(source, "does not answer");
    else /* the dump will tell a proxy from a server that has failed */
        source->owes_dump = source->holder.is_owner || call->outcome == OUTCOME_ANSWERED;
    block_release(&call->reply);
    if (--listing->calls == 0) {
        listing->deadline = clock_now() + listing->allowance;
        loop_defer(&worker.advance);
    }
}

static void ask_for_count(struct source *source)
{
    struct listing *listing = source->listing;
    struct server *server = source->holder.server;
    if (!server_is_up(server) || ledger_withholds(server->ledger)) {
        note_absent(source, "is down");
        return;
    }
    source->call = (struct call){.command = &listing->question,
                                 .done = on_counted,
                                 .deadline = clock_now() + listing->allowance,
                                 .timeout = (uint32_t)current_view->snapshot->longest_timeout};
    listing->calls++;
    link_send(server, &source->call);
}

static void end_round(struct listing *listing)
{
    keydump_cancel(&listing->dump);
    free(listing->sources);
    if (listing->view)
        view_release(listing->view);
}

/*
 * While keys move it takes two rounds. A key is copied before it is deleted, so one that the first
 * round misses on both servers is at its new owner for the second.
 */
static void begin_round(struct listing *listing)
{
    struct holders holders = holders_find(listing->request->command.space);
    if (holders.lacks_an_owner)
        fail(listing, "a pool has no servers");
    if (listing->view != current_view) {
        listing->rounds_left = holders.keys_move ? 2 : 1;
        if (++listing->views_seen > VIEWS_MAX)
            fail(listing, "the servers keep changing");
    }
    listing->rounds_left--;
    end_round(listing);
    listing->view = view_acquire();
    listing->sources = xcalloc(holders.count + 1, sizeof *listing->sources);
    listing->source_count = holders.count;
    for (size_t i = 0; i < holders.count && !listing->cause[0]; i++) {
        listing->sources[i] = (struct source){.listing = listing, .holder = holders.list[i]};
        ask_for_count(&listing->sources[i]);
    }
    free(holders.list);
    loop_defer(&worker.advance);
}

/* Like memcached, it leaves out the keys that would break their line. */
static bool is_listed(const struct listing *listing, const struct dumped_key *key)
{
    return key->slab_class == listing->slab_class && !is_own_item(key->text, key->length) &&
           !text_needs_base64(key->text, key->length) &&
           holder_serves(listing->dumped->holder.server, listing->request->command.space, key);
}

/* Not once its name has moved, nor once items are deleted that the dump may still name. */
static bool can_judge_dump(const struct listing *listing)
{
    const struct server *server = listing->dumped->holder.server;
    return server->endpoint_version == listing->dumped_endpoint &&
           !ledger_withholds(server->ledger) &&
           (!listing->had_records || server->ledger->missed.removals == listing->removals);
}

static void on_key(void *context, const struct dumped_key *key)
{
    struct listing *listing = context;
    if (is_decided(listing) || listing->view != current_view) {
        loop_defer(&worker.advance);
        return;
    }
    bool is_wanted = is_listed(listing, key);
    listing->dump_is_outdated |= !can_judge_dump(listing);
    if (listing->dump_is_outdated || !is_wanted)
        return;
    keylist_add(&listing->keys, key);
    size_t most = current_view->layout->config->memory_limit / MEMORY_SHARE;
    most = most < INT32_MAX ? most : INT32_MAX;
    if (keylist_length(&listing->keys) > most)
        fail(listing, "those of class %u take over %zu bytes: give a limit, or raise memory_limit",
             listing->slab_class, most);
}

static void repeat_outdated_dump(struct listing *listing)
{
    struct source *source = listing->dumped;
    keydump_cancel(&listing->dump);
    listing->deadline = clock_now() + listing->allowance;
    source->retry_at = clock_now() + TICK;
    if (source->repeats++ == 0)
        source->first_repeated_at = clock_now();
    if (source->repeats > REPEATS_GRANTED &&
        clock_now() >= source->first_repeated_at + listing->allowance)
        fail(listing, "server %s is being cleaned", address_of(source));
}

static void on_dump_ended(void *context, enum keydump_result result, const char *cause)
{
    struct listing *listing = context;
    struct source *source = listing->dumped;
    listing->dump = NULL;
    loop_defer(&worker.advance);
    if (is_decided(listing) || listing->view != current_view)
        return;
    if (listing->dump_is_outdated) {
        repeat_outdated_dump(listing);
    } else if (result == KEYDUMP_COMPLETE) {
        source->owes_dump = false;
        listing->deadline = clock_now() + listing->allowance;
    } else if (result == KEYDUMP_BUSY && clock_now() < listing->deadline) {
        source->retry_at = clock_now() + RETRY_DELAY;
    } else {
        fail(listing, "server %s %s", address_of(source), cause);
    }
}

/* Of the sources that owe a dump, the one that can be asked soonest; or NULL. */
static struct source *next_source(const struct listing *listing)
{
    struct source *next = NULL;
    for (size_t i = 0; i < listing->source_count; i++) {
        struct source *source = &listing->sources[i];
        if (source->owes_dump && (!next || source->retry_at < next->retry_at))
            next = source;
    }
    return next;
}

static void begin_dump(struct listing *listing, struct source *source)
{
    listing->dumped = source;
    listing->removals = source->holder.server->ledger->missed.removals;
    listing->had_records = source->holder.server->ledger->missed.count > 0;
    listing->dumped_endpoint = source->holder.server->endpoint_version;
    listing->dump_is_outdated = false;
    listing->dump =
        keydump_start(source->holder.server, &(struct keydump_order){.patience = listing->allowance,
                                                                     .on_key = on_key,
                                                                     .on_end = on_dump_ended,
                                                                     .context = listing});
}

static void finish(struct listing *listing)
{
    struct request *request = listing->request;
    TAILQ_REMOVE(&worker.line, listing, entry);
    end_round(listing);
    if (listing->cause[0]) {
        log_limited("cannot list keys: %s", listing->cause); /* few clients show it */
        char *reply = xasprintf(LISTING_ERROR "%s\r\n", listing->cause);
        request_answer(request, reply);
        free(reply);
    } else {
        request->call.reply = keylist_take_reply(&listing->keys);
        request_end(request);
    }
    keylist_destroy(&listing->keys);
    free(listing);
    loop_defer(&worker.advance);
}

/* A list cannot be dropped and asked for again, so those that nobody reads would pile up. */
static bool is_at_memory_limit(void)
{
    struct counters total;
    counters_sum(&total, 0);
    return total.gauges[GAUGE_BUFFERED_BYTES] >= current_view->layout->config->memory_limit;
}

/* Returns whether the listing is over. */
static bool take_step(struct listing *listing)
{
    if (listing->calls > 0)
        return false;
    if (!current_view)
        fail(listing, "the proxy is stopping");
    else if (worker.is_halted)
        fail(listing, "the proxy is being upgraded");
    else if (!listing->view && is_at_memory_limit())
        fail(listing, "the proxy is at memory_limit");
    if (is_decided(listing))
        return true;

    struct source *source = next_source(listing);
    if (listing->view != current_view || (!source && listing->rounds_left > 0)) {
        begin_round(listing);
    } else if (!source) {
        return true;
    } else if (listing->dump && listing->dump_is_outdated) {
        repeat_outdated_dump(listing);
    } else if (!listing->dump && clock_now() >= source->retry_at) {
        begin_dump(listing, source);
    }
    return false;
}

static void advance(struct task *task)
{
    (void)task;
    struct listing *first = TAILQ_FIRST(&worker.line);
    if (!first) {
        loop_event_free(&worker.ticker);
        return;
    }
    struct listing *second = TAILQ_NEXT(first, entry);
    if (second && clock_now() >= second->deadline) {
        fail(second, "too many clients are listing them");
        finish(second);
    } else if (take_step(first)) {
        finish(first);
    }
}

static void on_tick(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    loop_defer(&worker.advance);
}

void listing_start(struct request *request)
{
    if (!worker.ticker) {
        TAILQ_INIT(&worker.line);
        worker.advance.run = advance;
        worker.ticker = loop_event(-1, EV_PERSIST, on_tick, NULL);
        loop_timer_start(worker.ticker, TICK);
    }
    struct listing *listing = xmalloc(sizeof *listing);
    *listing = (struct listing){.request = request,
                                .slab_class = request->command.client_flags,
                                .limit = request->command.value_length,
                                .allowance = request->view->snapshot->longest_deadline,
                                .deadline = request->call.deadline,
                                .question = command_make(VERB_STATS, "slabs", strlen("slabs"), "")};
    /* A reload settles only once its old view is let go, and a listing can take minutes. */
    view_release(request->view);
    request->view = NULL;
    TAILQ_INSERT_TAIL(&worker.line, listing, entry);
    loop_defer(&worker.advance);
}

void listings_halt(void)
{
    worker.is_halted = true;
}
