/*
 *   wait for this worker's turn
 *     v
 *   ask every holder for `stats slabs` <--------------------------------------------.
 *     v                                                                             |
 *   dump each that uses the classes ------ keys move, a reload, or the next part ---'
 *   (again, if it is cleaned meanwhile or the client lags)
 *     v
 *   answer
 */
#include "route/listing.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/link.h"
#include "backend/own.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/outbuf.h"
#include "route/answer.h"
#include "route/holders.h"
#include "route/keyline.h"
#include "route/keylist.h"
#include "route/permission.h"
#include "route/slab_stats.h"
#include "stats/counters.h"

enum {
    MEMORY_SHARE = 16, /* of memory_limit, for one list's lines, and as much for its keys */
    VIEWS_MAX = 8,
    REPEATS_GRANTED = 4, /* of an outdated dump, however long they take */
    CAUSE_SIZE = 256,    /* libmemcached reads lines of up to 350 bytes */
};
#define TICK (10 * MILLISECOND)
#define RETRY_DELAY (50 * MILLISECOND)
#define READER_PATIENCE (2 * SECOND)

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
    enum stats_topic format;
    uint64_t classes;
    uint32_t limit;
    uint64_t allowance; /* the longest time without progress */
    uint64_t deadline;  /* for its turn, and then for a busy server */
    struct keylist keys;
    struct block *lines;    /* unless they are streamed; or NULL */
    size_t unread;          /* by the client, at the last step */
    uint64_t read_at;       /* when the client last read some, or was not waited for */
    bool is_abandoned;      /* by its client */
    char cause[CAUSE_SIZE]; /* of its failure, or empty */

    struct view *view; /* of this round; NULL before its turn */
    unsigned views_seen;
    unsigned rounds; /* for each part */
    unsigned rounds_left;
    uint64_t items; /* at most, on all sources */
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
    bool dump_has_overflowed;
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

void listing_set_classes(struct command *command, uint64_t classes)
{
    command->client_flags = (uint32_t)classes;
    command->value_length = (uint32_t)(classes >> 32);
}

static void take_arguments(struct listing *listing, const struct command *command)
{
    listing->format = (enum stats_topic)command->number;
    if (listing_is_streamed(command)) {
        listing->classes = (uint64_t)command->value_length << 32 | command->client_flags;
    } else {
        listing->classes = UINT64_C(1) << command->client_flags;
        listing->limit = command->value_length;
    }
}

static bool is_streamed(const struct listing *listing)
{
    return listing_is_streamed(&listing->request->command);
}

static size_t memory_allowed(void)
{
    return MIN(current_view->layout->config->memory_limit / MEMORY_SHARE, INT32_MAX);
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
    return listing->cause[0] || listing->is_abandoned ||
           (listing->limit > 0 && listing->keys.count == listing->limit);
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
    if (call_succeeded(call) && call->reply) {
        uint64_t items = slab_stats_count_items(call->reply, listing->classes);
        source->owes_dump = items > 0;
        listing->items += items;
    } else if (call->outcome == OUTCOME_TIMEOUT) {
        note_absent(source, "does not answer");
    } else { /* the dump will tell a proxy from a server that has failed */
        source->owes_dump = source->holder.is_owner || call->outcome == OUTCOME_ANSWERED;
    }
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
        listing->rounds = listing->rounds_left = holders.keys_move ? 2 : 1;
        if (++listing->views_seen > VIEWS_MAX)
            fail(listing, "the servers keep changing");
    }
    listing->rounds_left--;
    listing->items = 0;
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

static bool may_read(const struct listing *listing, const struct dumped_key *key)
{
    struct span text = {key->text, key->length};
    return !current_view->rules || permission_for(listing->request->sequence, text) != ACCESS_NONE;
}

/* Like memcached's, a cachedump leaves out the keys that would break their line. */
static bool is_listed(const struct listing *listing, const struct dumped_key *key)
{
    return key->slab_class < SLAB_CLASSES && listing->classes >> key->slab_class & 1 &&
           !is_own_item(key->text, key->length) &&
           (is_streamed(listing) || !text_needs_base64(key->text, key->length)) &&
           may_read(listing, key) && keylist_lacks(&listing->keys, key);
}

/* Not once its name has moved, nor once items are deleted that the dump may still name. */
static bool can_judge_dump(const struct listing *listing)
{
    const struct server *server = listing->dumped->holder.server;
    return server->endpoint_version == listing->dumped_endpoint &&
           !ledger_withholds(server->ledger) &&
           (!listing->had_records || server->ledger->missed.removals == listing->removals);
}

static void keep_key(struct listing *listing, const struct dumped_key *key)
{
    keylist_add(&listing->keys, key);
    block_reserve(&listing->lines, keyline_size(key));
    listing->lines->end = keyline_write(listing->lines->end, listing->format, key, 0);
    if (block_length(listing->lines) > memory_allowed())
        fail(listing, "those of class %u take over %zu bytes: give a limit, or raise memory_limit",
             (unsigned)key->slab_class, memory_allowed());
}

/* NULL once the client has gone. */
static struct outbuf *open_output(struct listing *listing)
{
    struct sequence *sequence = listing->request->sequence;
    struct outbuf *out = sequence->open_output(sequence);
    listing->is_abandoned = !out;
    return out;
}

static void stream_key(struct listing *listing, const struct dumped_key *key, uint64_t cas_offset)
{
    struct outbuf *out = open_output(listing);
    if (!out || out->length >= memory_allowed()) {
        listing->dump_has_overflowed = true;
        return;
    }
    keylist_add(&listing->keys, key);
    char *line = outbuf_reserve(out, keyline_size(key));
    char *end = keyline_write(line, listing->format, key, cas_offset);
    outbuf_commit(out, end);
    listing->request->sequence->streamed += (size_t)(end - line);
    if (listing->keys.count > 2 * memory_allowed() / KEYLIST_KEY_BYTES)
        fail(listing, "they grow faster than they are listed: raise memory_limit");
}

static void on_key(void *context, const struct dumped_key *key)
{
    struct listing *listing = context;
    if (is_decided(listing) || listing->view != current_view) {
        loop_defer(&worker.advance);
        return;
    }
    const struct node *node =
        is_listed(listing, key)
            ? holder_serving(listing->dumped->holder.server, listing->request->command.space, key)
            : NULL;
    listing->dump_is_outdated |= !can_judge_dump(listing);
    if (listing->dump_is_outdated || !node)
        return;
    if (is_streamed(listing))
        stream_key(listing, key, node->cas_offset);
    else
        keep_key(listing, key);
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
        source->owes_dump = listing->dump_has_overflowed;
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
    if (is_streamed(listing) && listing->keys.parts == 0)
        listing->keys.parts = 1 + listing->items * KEYLIST_KEY_BYTES / memory_allowed();
    listing->dumped = source;
    listing->removals = source->holder.server->ledger->missed.removals;
    listing->had_records = source->holder.server->ledger->missed.count > 0;
    listing->dumped_endpoint = source->holder.server->endpoint_version;
    listing->dump_is_outdated = listing->dump_has_overflowed = false;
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
        const char *last = keyline_last(listing->format);
        block_append(&listing->lines, last, strlen(last));
        request->call.reply = block_retain(listing->lines);
        request->call.kind = REPLY_END;
        request_end(request);
    }
    block_release(&listing->lines);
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

/*
 * Whether the next dump has to wait until there is room for a good deal of it. That may take any
 * time, unless the client has stopped and keeps another from its turn.
 */
static bool waits_for_client(struct listing *listing)
{
    const struct outbuf *out = open_output(listing);
    size_t unread = out ? out->length : 0;
    bool waits = !listing->dump && unread > memory_allowed() / 2;
    if (!waits || unread != listing->unread)
        listing->read_at = clock_now();
    listing->unread = unread;
    if (waits)
        listing->deadline = clock_now() + listing->allowance;
    uint64_t patience = MIN(READER_PATIENCE, listing->allowance / 2);
    if (TAILQ_NEXT(listing, entry) && clock_now() > listing->read_at + patience)
        fail(listing, "the client has stopped reading them, and another is waiting");
    return waits;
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
    else if (!current_view->layout->config->list_keys)
        fail(listing, "list_keys is off");
    else if (!listing->view && is_at_memory_limit())
        fail(listing, "the proxy is at memory_limit");
    if (is_decided(listing))
        return true;

    bool is_held_back = is_streamed(listing) && waits_for_client(listing);
    struct source *source = next_source(listing);
    if (listing->view != current_view || (!source && listing->rounds_left > 0)) {
        begin_round(listing);
    } else if (!source) {
        if (!keylist_next_part(&listing->keys))
            return true;
        listing->rounds_left = listing->rounds;
        listing->views_seen = 1;
        begin_round(listing);
    } else if (listing->dump && listing->dump_is_outdated) {
        repeat_outdated_dump(listing);
    } else if (!listing->dump && !is_held_back && clock_now() >= source->retry_at) {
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
                                .allowance = request->view->snapshot->longest_deadline,
                                .deadline = request->call.deadline,
                                .question = command_make(VERB_STATS, "slabs", strlen("slabs"), "")};
    take_arguments(listing, &request->command);
    request->sequence->streamed = 0;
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
