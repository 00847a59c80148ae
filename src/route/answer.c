#include "route/answer.h"

#include "base/clock.h"
#include "base/loop.h"
#include "placement/pool_counts.h"

static const struct {
    const char *reply;
    enum counter counter;
} failures[] = {
    [OUTCOME_DOWN] = {"SERVER_ERROR server is down\r\n", COUNTER_SERVER_DOWN},
    [OUTCOME_TIMEOUT] = {"SERVER_ERROR server timed out\r\n", COUNTER_TIMEOUT},
    [OUTCOME_CONNECTION] = {"SERVER_ERROR connection to server failed\r\n", COUNTER_CONNECTION},
    [OUTCOME_BAD_REPLY] = {"SERVER_ERROR bad reply from server\r\n", COUNTER_BAD_REPLY},
    [OUTCOME_TOO_OLD] =
        {"SERVER_ERROR meta commands need memcached 1.6.10 or later on the server\r\n",
         COUNTER_TOO_OLD},
};

static tally watched_duration = UINT64_MAX;

void answers_watch(uint64_t duration)
{
    tally_set(&watched_duration, duration);
}

/* Whether the client's codec has the last word on its reply, and looks at the override itself. */
static bool is_left_to_codec(const struct command *command)
{
    return command->traits & (TRAIT_RETRIEVAL | TRAIT_BINARY);
}

static void set_reply(struct request *request, const char *reply)
{
    const struct command *command = &request->command;
    block_release(&request->call.reply);
    if (is_left_to_codec(command))
        request->reply_override = reply;
    else if (!reply_is_silenced(REPLY_SERVER_ERROR, command))
        request->call.reply = block_copy(reply, strlen(reply));
}

void request_answer(struct request *request, const char *reply)
{
    request->sequence->on_watched(request, reply);
    set_reply(request, reply);
    request_end(request);
}

void request_overrule(struct request *request, const char *error)
{
    if (!call_succeeded(&request->call))
        return;
    count_one(COUNTER_TIMEOUT);
    request->sequence->bytes -= block_footprint(request->call.reply);
    set_reply(request, error);
    request->sequence->bytes += block_footprint(request->call.reply);
}

/* It never reached a connection, which counts the other failures. */
static void count_refusal(const struct request *request)
{
    const struct node *owner =
        request->command.key_length ? pool_owner(request->pool, request->call.position) : NULL;
    if (owner)
        tally_add(&owner->server->lanes[loop_index()].refused, 1);
}

static void explain_failure(struct request *request)
{
    struct call *call = &request->call;
    count_one(failures[call->outcome].counter);
    if (call->outcome == OUTCOME_DOWN)
        count_refusal(request);
    call->kind = REPLY_EN;
    /* A read that can never work must not pass for a miss. */
    bool is_miss = request->command.traits & TRAIT_READS && call->outcome != OUTCOME_TOO_OLD &&
                   request->pool->config->on_read_error == READ_ERROR_MISS;
    if (!request->reply_override && !is_miss)
        request->reply_override = failures[call->outcome].reply;
}

static void settle_reply(struct request *request)
{
    struct call *call = &request->call;
    const struct command *command = &request->command;
    if (request->reply_override) {
        set_reply(request, request->reply_override);
    } else if (reply_is_silenced(call->kind, command)) {
        block_release(&call->reply);
    } else if (!call->reply && command->traits & TRAIT_META && reply_is_miss(call->kind)) {
        call->reply = block_new(COMMAND_LINE_MAX);
        call->reply->end = command_write_miss(call->reply->end, command);
    }
}

static enum result result_of_cas(enum reply_kind kind)
{
    if (kind == REPLY_STORED || kind == REPLY_HD)
        return RESULT_CAS_HIT;
    if (kind == REPLY_NOT_FOUND || kind == REPLY_NF)
        return RESULT_CAS_MISS;
    return kind == REPLY_EXISTS || kind == REPLY_EX ? RESULT_CAS_BADVAL : RESULT_SET;
}

static bool is_touched(enum reply_kind kind)
{
    return kind == REPLY_TOUCHED || kind == REPLY_VALUE || kind == REPLY_HD || kind == REPLY_VA;
}

static bool is_touch(const struct command *write)
{
    return write->verb == VERB_TOUCH || write->verb == VERB_GAT || write->verb == VERB_GATS ||
           (write->verb == VERB_MG && write->traits & TRAIT_BINARY);
}

/* Only stores and touches have a result that `stats` shows. */
static void count_result(struct counters *counters, const struct command *command,
                         enum reply_kind kind)
{
    enum result result;
    if (command->traits & TRAIT_VALUE)
        result = command->traits & TRAIT_COMPARES ? result_of_cas(kind) : RESULT_SET;
    else if (is_touch(command))
        result = is_touched(kind) ? RESULT_TOUCH_HIT : RESULT_TOUCH_MISS;
    else
        return;
    tally_add(&counters->results[result], 1);
}

static void count_answer(const struct request *request)
{
    bool reads = request->command.traits & TRAIT_READS;
    struct counters *counters = request->sequence->counters;
    bool has_failed = request->call.kind == REPLY_SERVER_ERROR;
    if (has_failed)
        count_one(COUNTER_SERVER_ERROR);
    if (reads) {
        bool is_miss = has_failed || reply_is_miss(request->call.kind);
        struct pool_lane *lane = &request->pool->counts->lanes[loop_index()];
        count_in(counters, is_miss ? COUNTER_MISSES : COUNTER_HITS, 1);
        tally_add(is_miss ? &lane->misses : &lane->hits, 1);
    }
    if (request->command.traits & TRAIT_WRITES)
        count_result(counters, &request->command, request->call.kind);
    uint64_t duration = clock_now() - request->call.queued_at;
    histogram_record(reads ? &thread_counters->read_latency : &thread_counters->write_latency,
                     duration);
    if (duration >= tally_get(&watched_duration))
        request->sequence->on_watched(request, NULL);
}

void request_finish(struct request *request)
{
    const struct command *command = &request->command;
    if (request->call.outcome != OUTCOME_ANSWERED)
        explain_failure(request);

    if (!request->repeated)
        count_answer(request);
    if (!is_left_to_codec(command))
        settle_reply(request);
    request_end(request);
}

void request_fail(struct request *request, enum outcome outcome)
{
    request->call.outcome = (uint8_t)outcome;
    request_finish(request);
}
