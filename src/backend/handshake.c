#include "backend/handshake.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/freelist.h"
#include "base/log.h"

/* The item is deleted at once. Its lifetime is for a connection that breaks first. */
enum { SCRATCH_SECONDS = 60, SCRATCH_KEY_SIZE = 40, SCRIPT_SIZE = 256 };

/* A server that is stopping hangs up once. */
enum { HANGUPS_MAX = 2 };

/* Clocks drift, and hang-ups may have had another cause. */
#define RECHECK_TIME (60 * SECOND)

struct script {
    struct call call;
    struct command last;
    struct handshake *handshake;
    enum question question;
    uint64_t serial;
};

static _Atomic bool tokens_are_chosen;

void handshakes_note_chosen_token(void)
{
    if (!tokens_are_chosen)
        tokens_are_chosen = true;
}

static struct script *script_new(struct handshake *handshake, const char *text, uint32_t timeout,
                                 void (*done)(struct call *call))
{
    struct script *script = freelist_take(sizeof *script);
    *script = (struct script){.last = command_make(VERB_VERSION, "", 0, ""),
                              .handshake = handshake,
                              .call = {.command = &script->last,
                                       .value = block_copy(text, strlen(text)),
                                       .done = done,
                                       .timeout = timeout,
                                       .is_script = true,
                                       .queued_at = clock_refresh()}};
    return script;
}

/* No client has it, nor another connection, of this proxy or another, that asks at this moment. */
static void make_scratch_key(char key[SCRATCH_KEY_SIZE], const char *purpose)
{
    uint64_t unique;
    if (getentropy(&unique, sizeof unique) != 0)
        unique = clock_now();
    snprintf(key, SCRATCH_KEY_SIZE, "mcring:%s:%016" PRIx64, purpose, unique);
}

static void script_free(struct script *script)
{
    block_release(&script->call.value);
    block_release(&script->call.reply);
    freelist_give(script, sizeof *script);
}

static struct span answer_of(const struct call *call)
{
    return (struct span){call->reply->start, block_length(call->reply)};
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
        take_answer(script->handshake, script->question, answer_of(call));
    script_free(script);
}

enum question handshake_next_question(const struct handshake *handshake, bool needs_dialect,
                                      bool needs_clock)
{
    if (handshake->hangups == HANGUPS_MAX)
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
        /* Asking beats reading `version`, which proxies make up. The key is absent, and stays so.
         */
        char key[SCRATCH_KEY_SIZE];
        make_scratch_key(key, "absent");
        snprintf(text, sizeof text, "ms %s 2 MR\r\nmn\r\n", key);
    }
    handshake->is_asking = true;
    struct script *script = script_new(handshake, question == QUESTION_CLOCK ? "stats\r\n" : text,
                                       timeout, on_answered);
    script->question = question;
    return &script->call;
}

bool handshake_survives_hangup(const struct handshake *handshake)
{
    return handshake->is_asking && handshake->hangups < HANGUPS_MAX;
}

static bool find_token(struct span answer, uint64_t *token)
{
    static const char stored[] = "STORED\r\n";
    struct reply reply;
    return span_starts_with(answer, stored) &&
           reply_parse(&reply, span_after(answer, strlen(stored))) == REPLY_COMPLETE &&
           reply.kind == REPLY_VALUE && text_to_u64(reply.cas, token);
}

static void warn_of_useless_token(const struct server *server, uint64_t token)
{
    if (token == 0)
        log_limited("server %s has no CAS tokens, so the copies that it kept while it did not own "
                    "their keys pass for current: flush it now, and run it without -C",
                    server->address.text);
    else if (tokens_are_chosen)
        log_limited("clients choose CAS tokens with the flag E, so such items that server %s kept "
                    "while it did not own their keys may pass for current: flush it now, or change "
                    "servers with `handover` and `sweep`",
                    server->address.text);
}

static void take_token(const struct script *script)
{
    struct handshake *handshake = script->handshake;
    struct server *server = handshake->server;
    struct span answer = answer_of(&script->call);
    uint64_t token;
    if (!find_token(answer, &token)) {
        int line_length = (int)strcspn(answer.start, "\r\n");
        /* In the second in which a delayed flush falls due, an item is stored and gone at once. */
        if (!span_starts_with(answer, "STORED"))
            log_limited(
                "server %s does not store a small item (\"%.*s\"), so the keys that it has got "
                "back miss until it does",
                server->address.text, line_length, answer.start);
        handshake->serial = 0;
        return;
    }
    warn_of_useless_token(server, token);
    if (!server_settle(server, handshake->endpoint_version, token, script->serial,
                       script->call.queued_at))
        handshake->serial = 0;
}

static void on_token(struct call *call)
{
    struct script *script = CONTAINER_OF(call, struct script, call);
    if (call->outcome == OUTCOME_ANSWERED)
        take_token(script);
    script_free(script);
}

struct call *handshake_ask_token(struct handshake *handshake, uint32_t timeout)
{
    struct ledger *ledger = handshake->server->ledger;
    handshake->serial = ledger->serial;
    if (!ledger_has_watermarks(ledger))
        return NULL;

    char key[SCRATCH_KEY_SIZE];
    char text[SCRIPT_SIZE];
    make_scratch_key(key, "watermark");
    snprintf(text, sizeof text, "set %s 0 %d 0\r\n\r\ngets %s\r\ndelete %s\r\n", key,
             SCRATCH_SECONDS, key, key);
    struct script *script = script_new(handshake, text, timeout, on_token);
    script->serial = handshake->serial;
    return &script->call;
}
