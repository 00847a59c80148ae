#include "route/hotcache.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "job/flushes.h"
#include "route/answer.h"
#include "stats/hotkeys.h"

enum { ENTRIES = 1024, VERSIONS = 1 << 16 };

/* Whatever must stay the same for a reply to stay true. */
struct premise {
    const struct pool *pool;
    uint64_t generation;
    uint64_t flushes;
    uint64_t version;
};

struct entry {
    struct block *question; /* the command's line; NULL in an empty entry */
    struct block *reply;
    enum reply_kind kind;
    struct premise premise;
    uint64_t expires;
    bool fetching;
    struct call_queue waiting;
};

static _Atomic uint32_t versions[VERSIONS];
static _Atomic size_t limit;

static _Thread_local struct entry *entries;
static _Thread_local size_t bytes;

void hotcache_set_limit(size_t bytes_per_worker)
{
    limit = bytes_per_worker;
}

static _Atomic uint32_t *version_of(const struct command *command)
{
    return &versions[XXH3_64bits(command->key, command->key_length) % VERSIONS];
}

/* While threads differ on the snapshot, some may write without bumping versions. */
bool hotcache_wants(const struct request *request)
{
    const struct command *command = &request->command;
    uint64_t generation = current_view->snapshot->generation;
    return request->pool->config->hot_cache && command->traits & TRAIT_CACHEABLE &&
           hotkeys_is_hot(command->space, command->key, command->key_length) &&
           views_newest_generation() == generation && views_oldest_generation() == generation;
}

static struct entry *entry_for(const struct request *request, struct span question)
{
    if (!entries)
        entries = xcalloc(ENTRIES, sizeof *entries);
    return &entries[XXH3_64bits_withSeed(question.start, question.length, request->pool->index) %
                    ENTRIES];
}

static struct span question_of(const struct request *request, char line[COMMAND_LINE_MAX])
{
    return (struct span){line, (size_t)(command_write(line, &request->command, 0) - line)};
}

static void account(size_t added, size_t removed)
{
    bytes += added - removed;
    gauge_set(GAUGE_HOT_CACHE_BYTES, bytes);
}

static void empty(struct entry *entry)
{
    account(0, block_footprint(entry->question) + block_footprint(entry->reply));
    block_release(&entry->question);
    block_release(&entry->reply);
}

static bool is_current(const struct entry *entry, struct span question,
                       const struct premise *premise)
{
    return entry->question && clock_now() < entry->expires &&
           memcmp(&entry->premise, premise, sizeof *premise) == 0 &&
           block_length(entry->question) == question.length &&
           memcmp(entry->question->start, question.start, question.length) == 0;
}

static void answer(struct request *request, enum reply_kind kind, struct block *reply)
{
    count_by(COUNTER_HOT_CACHE_HITS, !request->repeated);
    request->call.kind = (uint8_t)kind;
    request->call.reply = reply ? block_retain(reply) : NULL;
    request_finish(request);
}

bool hotcache_serve(struct request *request)
{
    char line[COMMAND_LINE_MAX];
    struct span question = question_of(request, line);
    struct entry *entry = entry_for(request, question);
    struct premise premise = {request->pool, request->view->snapshot->generation,
                              flushes_ended(request->pool), *version_of(&request->command)};
    if (is_current(entry, question, &premise)) {
        if (entry->fetching)
            call_queue_push(&entry->waiting, &request->call);
        else
            answer(request, entry->kind, entry->reply);
        return true;
    }
    if (!entry->fetching) {
        empty(entry);
        *entry = (struct entry){.question = block_copy(question.start, question.length),
                                .premise = premise,
                                .expires = clock_now() + request->pool->config->hot_cache,
                                .fetching = true};
        account(block_footprint(entry->question), 0);
        request->fills_hot_cache = true;
    }
    return false;
}

/* Only one client may win the right to refill an item, and each must see when it is stale. */
static bool can_be_shared(const struct call *call)
{
    return call_succeeded(call) && !call->marked;
}

static struct call_queue fill(const struct request *fetcher)
{
    char line[COMMAND_LINE_MAX];
    struct entry *entry = entry_for(fetcher, question_of(fetcher, line));
    const struct call *fetched = &fetcher->call;
    bool shared = can_be_shared(fetched);
    /* A kept miss would hide the store that `miss_lock` waits for. */
    bool is_awaited = fetcher->pool->config->miss_lock && reply_is_miss(fetched->kind);
    entry->fetching = false;
    if (shared && !is_awaited && bytes + block_footprint(fetched->reply) <= limit) {
        entry->kind = fetched->kind;
        entry->reply = fetched->reply ? block_retain(fetched->reply) : NULL;
        account(block_footprint(entry->reply), 0);
    } else {
        empty(entry);
    }

    struct call_queue unserved = {0};
    for (struct call *call; (call = call_queue_pop(&entry->waiting));) {
        struct request *request = CONTAINER_OF(call, struct request, call);
        if (shared)
            answer(request, fetched->kind, fetched->reply);
        else if (fetched->outcome != OUTCOME_ANSWERED)
            request_fail(request, fetched->outcome);
        else
            call_queue_push(&unserved, call);
    }
    return unserved;
}

struct call_queue hotcache_note_finished(struct request *request)
{
    if (request->fills_hot_cache)
        return fill(request);
    if (request->command.traits & TRAIT_WRITES && request->pool->config->hot_cache)
        ++*version_of(&request->command);
    return (struct call_queue){0};
}

static bool is_spent(const struct entry *entry)
{
    return clock_now() >= entry->expires ||
           entry->premise.generation != current_view->snapshot->generation;
}

void hotcache_expire(void)
{
    for (size_t i = 0; bytes > 0 && i < ENTRIES; i++)
        if (!entries[i].fetching && is_spent(&entries[i]))
            empty(&entries[i]);
}

void hotcache_stop(void)
{
    for (size_t i = 0; bytes > 0 && i < ENTRIES; i++)
        empty(&entries[i]);
    free(entries);
}
