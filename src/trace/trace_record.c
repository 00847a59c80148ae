#include "trace/trace_record.h"

#include "base/alloc.h"
#include "base/clock.h"

/* As in the metrics, where those have a word for it. */
static const char *const failures[] = {
    [OUTCOME_DOWN] = "server_down",       [OUTCOME_TIMEOUT] = "timeout",
    [OUTCOME_CONNECTION] = "connection",  [OUTCOME_BAD_REPLY] = "bad_reply",
    [OUTCOME_TOO_OLD] = "server_too_old",
};

/* NULL if the reply is no error. */
static const char *name_error(const char *reply)
{
    static const struct {
        const char *start;
        const char *name;
    } errors[] = {
        {"SERVER_ERROR object too large", "too_large"},
        {"SERVER_ERROR no pool", "no_pool"},
        {"SERVER_ERROR", "error"},
        {"CLIENT_ERROR", "bad_request"},
        {"ERROR", "bad_request"},
    };
    for (size_t i = 0; reply && i < ARRAY_LENGTH(errors); i++)
        if (strncmp(reply, errors[i].start, strlen(errors[i].start)) == 0)
            return errors[i].name;
    return NULL;
}

static const char *name_reply(enum reply_kind kind, const struct command *command)
{
    if (reply_is_error(kind))
        return kind == REPLY_CLIENT_ERROR ? "bad_request" : "error";
    if (command->traits & TRAIT_READS)
        return reply_is_miss(kind) ? "miss" : "hit";
    if (kind == REPLY_NOT_STORED || kind == REPLY_NS)
        return "not_stored";
    if (kind == REPLY_EXISTS || kind == REPLY_EX)
        return "exists";
    if (kind == REPLY_NOT_FOUND || kind == REPLY_NF || reply_is_miss(kind))
        return "not_found";
    if (command->traits & TRAIT_VALUE)
        return "stored";
    return command->traits & TRAIT_DELETES ? "deleted" : "ok";
}

static const char *name_outcome(const struct request *request)
{
    if (request->call.outcome != OUTCOME_ANSWERED)
        return failures[request->call.outcome];
    /* The delete that follows a refused set carries that one's reply. */
    const char *error =
        request->command.traits & TRAIT_DELETES ? NULL : name_error(request->reply_override);
    return error ? error : name_reply(request->call.kind, &request->command);
}

int64_t trace_record_value_size(const struct request *request)
{
    const struct command *command = &request->command;
    const struct block *reply = request->call.reply;
    if (command->traits & TRAIT_VALUE)
        return command->value_length;
    if (!reply || request->reply_override || !(command->traits & TRAIT_READS) ||
        (request->call.kind != REPLY_VALUE && request->call.kind != REPLY_VA))
        return NO_VALUE;
    struct span text = {reply->start, block_length(reply)};
    if (command->traits & TRAIT_BINARY)
        return (int64_t)reply_unpack(text).value.length;
    const char *newline = memchr(text.start, '\n', text.length);
    return newline ? reply->end - (newline + 1) - (int64_t)strlen("\r\n") : NO_VALUE;
}

static void describe_routed(struct trace_record *record, const struct request *request)
{
    record->duration = clock_now() - request->call.queued_at;
    record->size = trace_record_value_size(request);
    record->outcome = name_outcome(request);
    record->direct = request->call.done != NULL;
    if (!request->pool)
        return;
    const struct node *owner = pool_owner(request->pool, request->call.position);
    *stpncpy(record->pool, request->pool->config->name, sizeof record->pool - 1) = '\0';
    *stpncpy(record->server, owner ? owner->name : "", sizeof record->server - 1) = '\0';
}

void trace_record_describe(struct trace_record *record, const struct ended_request *ended)
{
    const struct command *command = ended->command;
    record->at = clock_now();
    record->client = *ended->client;
    record->command = ended->asked < VERB_COUNT ? verbs[ended->asked].name : "unknown";
    record->key_length = command->key_length;
    if (command->key_length > 0)
        memcpy(record->key, command->key, command->key_length);
    record->pool[0] = record->server[0] = '\0';
    if (ended->request) {
        describe_routed(record, ended->request);
        return;
    }
    const char *error = name_error(ended->reply);
    record->duration = 0;
    record->size = command->traits & TRAIT_VALUE ? (int64_t)command->value_length : NO_VALUE;
    record->outcome = error ? error : *ended->reply ? "ok" : "abandoned";
    record->direct = false;
}
