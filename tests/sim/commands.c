#include "commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "meta_commands.h"
#include "verdict.h"

enum { LINE_LIMIT = 4096 };

static bool verb_is(const struct exchange *exchange, const char *verb)
{
    return *exchange->words[0] == *verb && strcmp(exchange->words[0], verb) == 0;
}

static int64_t number_at(const struct exchange *exchange, size_t index)
{
    return index < exchange->count ? strtoll(exchange->words[index], NULL, 10) : 0;
}

static void say(const struct exchange *exchange, const char *line)
{
    bytes_append(exchange->reply, line, strlen(line));
    bytes_append(exchange->reply, "\r\n", 2);
}

static void run_retrieval(const struct exchange *exchange)
{
    bool touches = verb_is(exchange, "gat") || verb_is(exchange, "gats");
    bool shows_cas = verb_is(exchange, "gets") || verb_is(exchange, "gats");
    for (size_t i = touches ? 2 : 1; i < exchange->count; i++) {
        struct stored *item = store_find(exchange->store, exchange->words[i]);
        if (!item)
            continue;
        if (touches)
            store_touch(exchange->store, item, number_at(exchange, 1));
        bytes_print(exchange->reply, "VALUE %s %" PRIu32 " %zu", item->key.start, item->flags,
                    item->value.length);
        if (shows_cas)
            bytes_print(exchange->reply, " %" PRIu64, item->cas);
        say(exchange, "");
        say(exchange, item->value.start);
    }
    say(exchange, "END");
}

static void run_storage(const struct exchange *exchange)
{
    static const char *const results[] = {"STORED", "NOT_STORED", "EXISTS", "NOT_FOUND",
                                          STORE_FULL_REPLY};
    struct store_request request = {
        .mode = verb_is(exchange, "add")       ? MODE_ADD
                : verb_is(exchange, "replace") ? MODE_REPLACE
                : verb_is(exchange, "append")  ? MODE_APPEND
                : verb_is(exchange, "prepend") ? MODE_PREPEND
                                               : MODE_SET,
        .key = exchange->words[1],
        .data = exchange->data,
        .length = exchange->data_length,
        .flags = (uint32_t)number_at(exchange, 2),
        .exptime = number_at(exchange, 3),
        .cas = verb_is(exchange, "cas") ? exchange->words[5] : NULL,
    };
    say(exchange, results[store_put(exchange->store, &request)]);
}

static void run_delete(const struct exchange *exchange)
{
    struct stored *item = store_find(exchange->store, exchange->words[1]);
    if (item)
        store_remove(item);
    if (exchange->count < 3) /* else it is `noreply` */
        say(exchange, item ? "DELETED" : "NOT_FOUND");
}

static void run_touch(const struct exchange *exchange)
{
    struct stored *item = store_find(exchange->store, exchange->words[1]);
    if (item)
        store_touch(exchange->store, item, number_at(exchange, 2));
    say(exchange, item ? "TOUCHED" : "NOT_FOUND");
}

static void run_arithmetic(const struct exchange *exchange)
{
    struct stored *item = store_find(exchange->store, exchange->words[1]);
    if (!item)
        say(exchange, "NOT_FOUND");
    else if (store_count(exchange->store, item, verb_is(exchange, "incr"),
                         (uint64_t)number_at(exchange, 2)))
        say(exchange, item->value.start);
    else
        say(exchange, "CLIENT_ERROR cannot increment or decrement non-numeric value");
}

static void run_flush(const struct exchange *exchange)
{
    store_flush(exchange->store, number_at(exchange, 1));
    say(exchange, "OK");
}

static void run_version(const struct exchange *exchange)
{
    say(exchange, "VERSION 1.6.18");
}

/* All have one pid and start time, as containers may. */
static void run_stats(const struct exchange *exchange)
{
    size_t count = 0;
    const struct stored *item;
    LIST_FOREACH (item, &exchange->store->items, entry)
        count++;
    if (exchange->count == 1)
        bytes_print(exchange->reply,
                    "STAT time %" PRId64 "\r\nSTAT total_items %" PRIu64
                    "\r\nSTAT curr_items %zu\r\nSTAT hash_is_expanding 0"
                    "\r\nSTAT pid %u\r\nSTAT uptime %" PRId64 "\r\n",
                    store_clock(exchange->store), exchange->store->last_cas, count,
                    exchange->store->pid, store_clock(exchange->store));
    say(exchange, "END");
}

static void run_metadump(const struct exchange *exchange)
{
    const struct stored *item;
    LIST_FOREACH (item, &exchange->store->items, entry) {
        if (!store_is_live(exchange->store, item))
            continue;
        bytes_print(exchange->reply, "key=");
        for (const char *byte = item->key.start; *byte; byte++)
            bytes_print(exchange->reply, *byte == ':' ? "%%%02X" : "%c", *byte);
        bytes_print(exchange->reply,
                    " exp=%" PRId64 " la=%" PRId64 " cas=%" PRIu64 " fetch=no cls=1 size=%zu\n",
                    item->expires ? item->expires : -1, item->written, item->cas,
                    item->key.length + item->value.length);
    }
    say(exchange, "END");
}

static const struct known_command {
    const char *verb;
    void (*run)(const struct exchange *exchange);
    size_t fewest_words;
    size_t length_at; /* the word that gives the length of its data, or 0 */
    bool meta;
} known_commands[] = {
    {"get", run_retrieval, 2, 0, false},   {"gets", run_retrieval, 2, 0, false},
    {"gat", run_retrieval, 3, 0, false},   {"gats", run_retrieval, 3, 0, false},
    {"mg", run_meta_get, 2, 0, true},      {"ms", run_meta_set, 3, 2, true},
    {"md", run_meta_delete, 2, 0, true},   {"ma", run_meta_arithmetic, 2, 0, true},
    {"me", run_meta_debug, 2, 0, true},    {"mn", run_meta_nothing, 1, 0, true},
    {"version", run_version, 1, 0, false}, {"set", run_storage, 5, 4, false},
    {"add", run_storage, 5, 4, false},     {"replace", run_storage, 5, 4, false},
    {"append", run_storage, 5, 4, false},  {"prepend", run_storage, 5, 4, false},
    {"cas", run_storage, 6, 4, false},     {"delete", run_delete, 2, 0, false},
    {"touch", run_touch, 3, 0, false},     {"incr", run_arithmetic, 3, 0, false},
    {"decr", run_arithmetic, 3, 0, false}, {"flush_all", run_flush, 1, 0, false},
    {"stats", run_stats, 1, 0, false},     {"lru_crawler", run_metadump, 3, 0, false},
};

static const struct known_command *recognize(struct exchange *exchange, char *line)
{
    char *rest;
    for (char *word = strtok_r(line, " \r", &rest); word && exchange->count < WORDS_MAX;
         word = strtok_r(NULL, " \r", &rest))
        exchange->words[exchange->count++] = word;
    exchange->words[exchange->count] = NULL;
    for (size_t i = 0; exchange->count > 0 && i < ARRAY_LENGTH(known_commands); i++)
        if (verb_is(exchange, known_commands[i].verb) &&
            exchange->count >= known_commands[i].fewest_words)
            return &known_commands[i];
    return NULL;
}

size_t commands_run(struct store *store, bool has_meta, const char *input, size_t length,
                    struct bytes *reply)
{
    const char *newline = length > 0 ? memchr(input, '\n', length) : NULL;
    if (!newline)
        return 0;
    size_t used = (size_t)(newline + 1 - input);
    char line[LINE_LIMIT];
    *(char *)mempcpy(line, input, used <= sizeof line ? used - 1 : 0) = '\0';

    struct exchange exchange;
    exchange.store = store;
    exchange.reply = reply;
    exchange.count = 0;
    const struct known_command *command = recognize(&exchange, line);
    if (!command) {
        verdict_fail(NULL, "a server was sent `%.*s'", (int)strcspn(input, "\r\n"), input);
        return used;
    }
    if (command->meta && !has_meta) {
        say(&exchange, "ERROR"); /* and its data, if any, is taken for the next command */
        return used;
    }
    if (command->length_at) {
        exchange.data = input + used;
        exchange.data_length = (size_t)number_at(&exchange, command->length_at);
        used += exchange.data_length + 2;
        if (used > length)
            return 0;
        if (memcmp(input + used - 2, "\r\n", 2) != 0)
            verdict_fail(exchange.words[1], "a server was sent data of the wrong length");
    }
    command->run(&exchange);
    return used;
}
