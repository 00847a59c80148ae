#include "backend/handshake.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/freelist.h"

enum { SCRIPT_SIZE = 256 };

/* A server that is stopping hangs up once. */
enum { HANGUPS_MAX = 2 };

/* Clocks drift, and hang-ups may have had another cause. */
#define RECHECK_TIME (60 * SECOND)

struct script {
    struct call call;
    struct command last;
    struct handshake *handshake;
    enum question question;
};

void handshake_make_key(char key[SCRATCH_KEY_SIZE], const char *prefix)
{
    uint64_t unique;
    if (getentropy(&unique, sizeof unique) != 0)
        unique = clock_now();
    snprintf(key, SCRATCH_KEY_SIZE, "%s%016" PRIx64, prefix, unique);
}

/* To ask would take a stored item and two round trips. No proxy makes up these numbers. */
static bool ignores_token_of_md(struct span version_line)
{
    return span_starts_with(version_line, "VERSION 1.6.10") ||
           span_starts_with(version_line, "VERSION 1.6.11") ||
           span_starts_with(version_line, "VERSION 1.6.12");
}

/* One line in reply means that `mn` was read as data, even if there was no room for it. */
static enum dialect dialect_of(struct span answer)
{
    if (span_starts_with(answer, "ERROR") || span_starts_with(answer, "CLIENT_ERROR"))
        return DIALECT_CLASSIC;
    const char *second_line = (const char *)memchr(answer.start, '\n', answer.length) + 1;
    answer = span_after(answer, (size_t)(second_line - answer.start));
    if (!span_starts_with(answer, "VERSION "))
        return DIALECT_CLASSIC;
    return ignores_token_of_md(answer) ? DIALECT_EARLY_META : DIALECT_META;
}

static struct server_time time_of(struct span answer)
{
    static const char name[] = "STAT time ";
    const char *line = memmem(answer.start, answer.length, name, strlen(name));
    /* The answer ends in a line of its own, so the number ends within it. */
    return line ? (struct server_time){.now = (uint32_t)strtoul(line + strlen(name), NULL, 10)}
                : (struct server_time){.now = time(NULL), .is_guess = true};
}

static void take_answer(struct handshake *handshake, enum question question, struct span answer)
{
    handshake->is_asking = false;
    handshake->has_answered = true;
    if (question == QUESTION_VERSION && handshake->hangups < HANGUPS_MAX)
        return;
    handshake->hangups = 0;
    /* The answer to a bare `version` reads as no meta commands, and no clock. */
    if (question != QUESTION_CLOCK) {
        handshake->dialect = dialect_of(answer);
        handshake->dialect_ends_at = question == QUESTION_VERSION ? clock_now() + RECHECK_TIME : 0;
    }
    if (question != QUESTION_DIALECT) {
        handshake->time = time_of(answer);
        handshake->time_read_at = clock_now();
    }
}

static void on_answered(struct call *call)
{
    struct script *script = CONTAINER_OF(call, struct script, call);
    if (call->outcome == OUTCOME_ANSWERED)
        take_answer(script->handshake, script->question,
                    (struct span){call->reply->start, block_length(call->reply)});
    block_release(&call->value);
    block_release(&call->reply);
    freelist_give(script, sizeof *script);
}

enum question handshake_next_question(const struct handshake *handshake, bool needs_dialect,
                                      bool needs_clock)
{
    if (handshake->hangups > 0 && !handshake->has_answered)
        return QUESTION_VERSION;
    if (needs_dialect &&
        (handshake->dialect == DIALECT_UNKNOWN ||
         (handshake->dialect_ends_at && clock_now() >= handshake->dialect_ends_at)))
        return QUESTION_DIALECT;
    if (needs_clock &&
        (!handshake->time_read_at || clock_now() >= handshake->time_read_at + RECHECK_TIME))
        return QUESTION_CLOCK;
    return QUESTION_NONE;
}

struct call *handshake_ask(struct handshake *handshake, enum question question, uint32_t timeout)
{
    char text[SCRIPT_SIZE] = "";
    if (question == QUESTION_DIALECT) {
        /* Proxies make their `version` up. The key is absent, and stays so. */
        char key[SCRATCH_KEY_SIZE];
        handshake_make_key(key, "mcring:absent:");
        snprintf(text, sizeof text, "ms %s 2 MR\r\nmn\r\n", key);
    }
    handshake->is_asking = true;
    const char *commands = question == QUESTION_CLOCK ? "stats\r\n" : text;
    struct script *script = freelist_take(sizeof *script);
    *script = (struct script){.last = command_make(VERB_VERSION, "", 0, ""),
                              .handshake = handshake,
                              .question = question,
                              .call = {.command = &script->last,
                                       .value = block_copy(commands, strlen(commands)),
                                       .done = on_answered,
                                       .timeout = timeout,
                                       .is_script = true,
                                       .queued_at = clock_refresh()}};
    return &script->call;
}

bool handshake_survives_hangup(const struct handshake *handshake)
{
    return handshake->is_asking && (handshake->hangups == 0 || handshake->has_answered);
}
