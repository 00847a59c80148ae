#include "replies.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "setup.h"
#include "trace.h"
#include "values.h"
#include "verdict.h"

enum { REPLY_WORDS = 8 };

struct answer {
    char line[256];
    const char *words[REPLY_WORDS]; /* empty after the last */
    const char *data;               /* or NULL */
    size_t data_length;
};

/* `verbs` are the commands that may be answered so, with a space after each. */
static const struct meaning {
    const char *word;
    enum ending result;
    const char *verbs;
} meanings[] = {
    {"STORED", RESULT_DONE, "set add replace append prepend cas "},
    {"NOT_STORED", RESULT_ABSENT, "add replace append prepend "},
    {"EXISTS", RESULT_PRESENT, "cas "},
    {"NOT_FOUND", RESULT_ABSENT, "cas delete touch incr decr "},
    {"DELETED", RESULT_DONE, "delete "},
    {"TOUCHED", RESULT_DONE, "touch "},
    {"OK", RESULT_DONE, "flush_all "},
    {"VA", RESULT_DONE, "mg ma "},
    {"HD", RESULT_DONE, "mg ms md ma "},
    {"ME", RESULT_DONE, "me "},
    {"EN", RESULT_ABSENT, "mg me "},
    {"NS", RESULT_ABSENT, "ms "},
    {"NF", RESULT_ABSENT, "ms md ma "},
    {"EX", RESULT_PRESENT, "ms md "},
    {"MN", RESULT_DONE, "mn "},
};

static bool starts(const struct answer *answer, const char *word)
{
    return strcmp(answer->words[0], word) == 0;
}

static bool has_verb(const struct operation *operation, const char *verbs)
{
    return memmem(verbs, strlen(verbs), operation->line, strcspn(operation->line, " ")) != NULL;
}

static uint64_t number_of(const char *word)
{
    return strtoull(word, NULL, 10);
}

static size_t parse(struct answer *answer, const char *input, size_t length)
{
    const char *newline = length > 0 ? memchr(input, '\n', length) : NULL;
    if (!newline)
        return 0;
    size_t used = (size_t)(newline + 1 - input);
    *(char *)mempcpy(answer->line, input, used < sizeof answer->line ? used : 0) = '\0';
    char *rest = answer->line;
    for (size_t i = 0; i < REPLY_WORDS; i++)
        answer->words[i] = rest ? strsep(&rest, " \r\n") : "";
    answer->data = NULL;
    if (!starts(answer, "VALUE") && !starts(answer, "VA"))
        return used;
    answer->data = input + used;
    answer->data_length = number_of(answer->words[starts(answer, "VA") ? 1 : 3]);
    used += answer->data_length + 2;
    return used <= length ? used : 0;
}

/* `flags` and `token` may be empty. */
static void take_value(struct operation *operation, const struct answer *answer, const char *flags,
                       const char *token)
{
    struct key *key = operation->key;
    operation->seen = value_decode(key, answer->data, answer->data_length);
    if (operation->seen.origin && *flags && number_of(flags) != operation->seen.origin->id)
        verdict_fail(key->name, "#%u got the flags of another write", operation->id);
    if (*token) {
        operation->token = number_of(token);
        key->last_token = operation;
    }
}

static const char *meta_flag(const struct answer *answer, char letter)
{
    for (size_t i = 2; i < REPLY_WORDS; i++)
        if (answer->words[i][0] == letter)
            return answer->words[i] + 1;
    return "";
}

static size_t reject(const struct operation *operation, const struct answer *answer)
{
    verdict_fail(operation->key ? operation->key->name : NULL, "#%u `%.60s' was answered `%s %s'",
                 operation->id, operation->line, answer->words[0], answer->words[1]);
    return 0;
}

/* A value answers its own key, and says that those before it have missed. */
static size_t take_retrieval(const struct answer *answer, struct operation *const *waiting,
                             size_t count)
{
    bool ends = starts(answer, "END") || starts(answer, "SERVER_ERROR");
    if (!ends && !starts(answer, "VALUE") && !starts(answer, "STAT"))
        return reject(*waiting, answer);
    if (!ends && waiting[0]->action == ACTION_OTHER)
        return 0;
    size_t i = 0;
    for (; i < count && waiting[i]->line == waiting[0]->line; i++) {
        struct operation *operation = waiting[i];
        if (!ends && operation->key && strcmp(operation->key->name, answer->words[1]) == 0) {
            operation->result = RESULT_DONE;
            take_value(operation, answer, answer->words[2], answer->words[4]);
            return i + 1;
        }
        operation->result = starts(answer, "SERVER_ERROR") ? RESULT_FAILED : RESULT_ABSENT;
    }
    return ends ? i : reject(*waiting, answer);
}

/* The old value stays if a server is too old for a command, or too full for any but `set`. */
static bool may_be_refusal(const struct answer *answer, const struct operation *operation)
{
    return (setup.without_meta && operation->line[0] == 'm') ||
           (strcmp(answer->words[1], "out") == 0 && operation->action != ACTION_SET);
}

static size_t take_single(const struct answer *answer, struct operation *operation)
{
    if (starts(answer, "SERVER_ERROR")) {
        operation->result = may_be_refusal(answer, operation) ? RESULT_UNKNOWN : RESULT_FAILED;
        return 1;
    }
    if (isdigit((unsigned char)answer->line[0]) && has_verb(operation, "incr decr ")) {
        operation->result = RESULT_DONE;
        operation->seen = value_decode(operation->key, answer->line, strlen(answer->line));
        return 1;
    }
    for (const struct meaning *meaning = meanings; meaning < meanings + ARRAY_LENGTH(meanings);
         meaning++) {
        if (!starts(answer, meaning->word) || !has_verb(operation, meaning->verbs))
            continue;
        bool lost_add = operation->action == ACTION_ADD && meaning->result == RESULT_ABSENT;
        operation->result = lost_add ? RESULT_PRESENT : meaning->result;
        if (answer->data)
            take_value(operation, answer, meta_flag(answer, 'f'), meta_flag(answer, 'c'));
        return 1;
    }
    return reject(operation, answer);
}

static void advance(struct awaited *awaited, size_t count)
{
    awaited->operations += count;
    awaited->count -= count;
}

static void take_answer(const struct answer *answer, struct awaited *awaited, const char *text,
                        size_t length)
{
    for (; strstr(awaited->operations[0]->line, "noreply"); advance(awaited, 1))
        awaited->operations[0]->result = RESULT_SILENT;
    struct operation *const *waiting = awaited->operations;
    size_t taken = has_verb(*waiting, "gets gats stats ")
                       ? take_retrieval(answer, waiting, awaited->count)
                       : take_single(answer, *waiting);
    for (size_t i = 0; i < taken; i++) {
        const struct operation *operation = waiting[i];
        trace_traffic("client %u: #%u %.*s %s => %.*s", operation->connection, operation->id,
                      (int)strcspn(operation->line, " "), operation->line,
                      operation->key ? operation->key->name : "",
                      (int)(i + 1 == taken ? length : 0), text);
    }
    advance(awaited, taken);
    awaited->end_is_due = taken > 0 && starts(answer, "VALUE") &&
                          (awaited->count == 0 || waiting[taken]->line != waiting[0]->line);
}

size_t awaited_take_reply(const char *input, size_t length, struct awaited *awaited)
{
    struct answer answer;
    size_t used = parse(&answer, input, length);
    if (used == 0)
        return 0;
    if (awaited->end_is_due && (starts(&answer, "END") || starts(&answer, "SERVER_ERROR")))
        awaited->end_is_due = false;
    else if (awaited->end_is_due || awaited->count == 0)
        verdict_fail(NULL, "a client was sent `%s' unasked", answer.words[0]);
    else
        take_answer(&answer, awaited, input, used);
    return used;
}
