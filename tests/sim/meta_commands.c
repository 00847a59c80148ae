#include "meta_commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "verdict.h"

static char *const *flags_of(const struct exchange *exchange)
{
    return exchange->words + (strcmp(exchange->words[0], "ms") == 0 ? 3 : 2);
}

/* What follows the letter, or NULL if the command has no such flag. */
static const char *flag(const struct exchange *exchange, char letter)
{
    for (char *const *word = flags_of(exchange); *word; word++)
        if (**word == letter)
            return *word + 1;
    return NULL;
}

static int64_t number(const struct exchange *exchange, char letter, int64_t otherwise)
{
    const char *text = flag(exchange, letter);
    return text ? strtoll(text, NULL, 10) : otherwise;
}

/* Also makes sure that the command has no flags but the `known`. */
static struct stored *find_item(const struct exchange *exchange, const char *known)
{
    for (char *const *word = flags_of(exchange); *word; word++)
        if (!strchr(known, **word))
            verdict_fail(exchange->words[1], "the model does not know `%s' with the flag %s",
                         exchange->words[0], *word);
    return store_find(exchange->store, exchange->words[1]);
}

static bool token_differs(const struct exchange *exchange, const struct stored *item)
{
    return flag(exchange, 'C') && strtoull(flag(exchange, 'C'), NULL, 10) != item->cas;
}

static void add_flag(const struct exchange *exchange, const char *word, const struct stored *item)
{
    struct bytes *reply = exchange->reply;
    if (*word == 'k')
        bytes_print(reply, " k%s", exchange->words[1]);
    else if (*word == 'O')
        bytes_print(reply, " %s", word);
    else if (item && *word == 'c')
        bytes_add_number(reply, " c", (int64_t)item->cas);
    else if (item && *word == 'f')
        bytes_add_number(reply, " f", item->flags);
    else if (item && *word == 's')
        bytes_print(reply, " s%zu", item->value.length);
    else if (item && *word == 't')
        bytes_add_number(reply, " t", store_time_left(exchange->store, item));
}

/* `item` may be NULL. */
static void answer(const struct exchange *exchange, const char *code, const struct stored *item)
{
    bool with_value = item && flag(exchange, 'v');
    if (with_value)
        bytes_add_number(exchange->reply, "VA ", (int64_t)item->value.length);
    else
        bytes_append(exchange->reply, code, strlen(code));
    for (char *const *word = flags_of(exchange); *word; word++)
        add_flag(exchange, *word, item);
    bytes_append(exchange->reply, "\r\n", 2);
    if (with_value) {
        bytes_append(exchange->reply, item->value.start, item->value.length);
        bytes_append(exchange->reply, "\r\n", 2);
    }
}

static void touch_if_asked(const struct exchange *exchange, struct stored *item)
{
    if (item && flag(exchange, 'T'))
        store_touch(exchange->store, item, number(exchange, 'T', 0));
}

void run_meta_get(const struct exchange *exchange)
{
    struct stored *item = find_item(exchange, "cfkstuvOT");
    touch_if_asked(exchange, item);
    answer(exchange, item ? "HD" : "EN", item);
}

void run_meta_set(const struct exchange *exchange)
{
    static const char *const codes[] = {"HD", "NS", "EX", "NF"};
    find_item(exchange, "ckCFMOT");
    struct store_request request = {
        .mode = flag(exchange, 'M') ? (enum store_mode)flag(exchange, 'M')[0] : MODE_SET,
        .key = exchange->words[1],
        .data = exchange->data,
        .length = exchange->data_length,
        .flags = (uint32_t)number(exchange, 'F', 0),
        .exptime = number(exchange, 'T', 0),
        .cas = flag(exchange, 'C'),
    };
    enum store_result result = store_put(exchange->store, &request);
    /* The item may have expired already, so only its token is certain. */
    struct stored stored = {.cas = result == STORE_DONE ? exchange->store->last_cas : 0};
    if (result == STORE_FULL)
        bytes_print(exchange->reply, STORE_FULL_REPLY "\r\n");
    else
        answer(exchange, codes[result], &stored);
}

void run_meta_delete(const struct exchange *exchange)
{
    struct stored *item = find_item(exchange, "kCO");
    if (!item || token_differs(exchange, item)) {
        answer(exchange, item ? "EX" : "NF", NULL);
        return;
    }
    store_remove(item);
    answer(exchange, "HD", NULL);
}

void run_meta_arithmetic(const struct exchange *exchange)
{
    struct stored *item = find_item(exchange, "cktvCDMOT");
    const char *mode = flag(exchange, 'M');
    if (!item || token_differs(exchange, item)) {
        answer(exchange, item ? "EX" : "NF", NULL);
    } else if (store_count(exchange->store, item, !mode || strchr("I+", *mode),
                           (uint64_t)number(exchange, 'D', 1))) {
        touch_if_asked(exchange, item);
        answer(exchange, "HD", item);
    } else {
        bytes_print(exchange->reply,
                    "CLIENT_ERROR cannot increment or decrement non-numeric value\r\n");
    }
}

void run_meta_debug(const struct exchange *exchange)
{
    const struct stored *item = find_item(exchange, "");
    if (!item) {
        answer(exchange, "EN", NULL);
        return;
    }
    bytes_print(exchange->reply,
                "ME %s exp=%" PRId64 " la=0 cas=%" PRIu64 " fetch=no cls=1 size=%zu\r\n",
                item->key.start, store_time_left(exchange->store, item), item->cas,
                item->key.length + item->value.length);
}

void run_meta_nothing(const struct exchange *exchange)
{
    bytes_print(exchange->reply, "MN\r\n");
}
