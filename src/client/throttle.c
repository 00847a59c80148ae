#include "client/throttle.h"

#include <sys/param.h>

#include "base/freelist.h"
#include "protocol/parse.h"
#include "route/answer.h"

/* Requests of one client. */
enum {
    FIRST_WINDOW = 128, /* in flight */
    WINDOW_STEP = 4,    /* more for each small hit */
    WIDEST_WINDOW = 1024,
    PINNED_MAX = 32,
};

/* Once a worker's new clients have this many requests out, the next start with a narrow window. */
enum { UNPROVEN_MAX = 512, NARROW_WINDOW = 8 };

/* Bytes. */
enum {
    TRIVIAL_REPLY = 512, /* dropping it would save little more than its request takes */
    SMALL_REPLY = 16 << 10,
    PINNED_REPLY = 1 << 20, /* assumed of a pinned read: memcached's default limit */
    FIRST_PINNED_REPLY = 8 << 20,
    LONG_LINE = 256 << 10,
};

static _Thread_local unsigned unproven_of_worker;

static size_t pinned_reply(const struct throttle *throttle)
{
    size_t assumed = throttle->answered ? PINNED_REPLY : FIRST_PINNED_REPLY;
    return MAX(throttle->large_reply, MIN(assumed, current_view->layout->config->max_value_size));
}

/* What pinned reads could bring. One is always allowed, so the first does not count. */
static size_t pinned_risk(const struct throttle *throttle)
{
    unsigned pinned = throttle->rereads.pinned;
    return pinned > 1 && !throttle->given_up ? (pinned - 1) * pinned_reply(throttle) : 0;
}

static inline size_t expected(const struct throttle *throttle)
{
    return (throttle->sequence.unfinished - throttle->rereads.owed) * throttle->large_reply +
           pinned_risk(throttle);
}

static bool is_within(const struct throttle *throttle, size_t more)
{
    size_t share = pressure_share();
    return throttle_held(throttle) + expected(throttle) + more < MIN(share, CLIENT_PAUSE_BYTES);
}

/* Whether the client can use nothing before `request`; or, for NULL, before its next request. */
static bool is_needed(const struct throttle *throttle, const struct request *request)
{
    return throttle->sequence.head == request && outbuf_footprint(&throttle->out) < PRESSURE_FLOOR;
}

static bool take_turn(struct throttle *throttle, size_t size)
{
    return size <= PRESSURE_FLOOR || pressure_take_turn(&throttle->account, size);
}

/* A wide window of large values would be fetched only to be dropped. */
static unsigned window(const struct throttle *throttle)
{
    if (!throttle->answered && unproven_of_worker >= UNPROVEN_MAX)
        return NARROW_WINDOW;
    return (unsigned)MIN(FIRST_WINDOW + (size_t)throttle->small_hits * WINDOW_STEP, WIDEST_WINDOW);
}

struct headroom throttle_headroom(const struct throttle *throttle)
{
    size_t share = pressure_share();
    size_t limit = MIN(share, CLIENT_PAUSE_BYTES);
    size_t taken = outbuf_footprint(&throttle->out) + pinned_risk(throttle);
    return (struct headroom){window(throttle), limit - MIN(limit, taken)};
}

bool throttle_admit_value(struct throttle *throttle, size_t size)
{
    if (size <= TRIVIAL_REPLY)
        return true;
    if (size > LARGE_VALUE_SIZE)
        throttle->large_within = throttle->sequence.length + 1;
    if (!is_needed(throttle, NULL))
        return throttle_held(throttle) + size < pressure_share();
    if (!take_turn(throttle, size))
        return false;
    pressure_end_turn(&throttle->account); /* the value's buffer takes the place of the claim */
    return true;
}

/* Many lines that each grew a little in turn could all outgrow the limit, so one claims it all. */
bool throttle_admit_line(struct throttle *throttle, size_t length)
{
    bool needed = is_needed(throttle, NULL);
    if ((length < LONG_LINE || length < pressure_share()) && !(needed && throttle->account.turn))
        return true;
    return needed && take_turn(throttle, RETRIEVAL_LINE_LIMIT);
}

/* A pinned read's reply is kept whatever its size, so there must be room for a large one. */
static bool pin_reads(struct throttle *throttle, struct request *newest)
{
    struct rereads *rereads = &throttle->rereads;
    unsigned count = reread_count_pins(rereads, newest);
    if (count == 0)
        return true;
    bool room = is_needed(throttle, newest)
                    ? take_turn(throttle, throttle->answered ? throttle->large_reply : PINNED_REPLY)
                    : rereads->pinned + count <= PINNED_MAX &&
                          is_within(throttle, count * pinned_reply(throttle));
    if (room)
        reread_pin(rereads, newest);
    return room;
}

static bool may_send(struct throttle *throttle, struct request *newest)
{
    /* In a run of large values, asking before its turn would fetch each one twice. */
    if (newest->command.traits & TRAIT_READS && is_needed(throttle, newest) &&
        !take_turn(throttle, throttle->last_reply))
        return false;
    return throttle->rereads.owed == 0 &&
           (!reread_may_pin(&newest->command) || pin_reads(throttle, newest));
}

/* Its clock may have started as it waited for an earlier request, but this wait does not count. */
static bool hold_back(struct request *request)
{
    request->call.deadline = 0;
    return false;
}

/* Kept out of line, as is settle(), so that a plain small read pays for neither. */
__attribute__((noinline)) static bool submit_with_care(struct throttle *throttle)
{
    struct request *newest = throttle->sequence.tail;
    if (throttle->given_up &&
        (newest->command.traits & (TRAIT_READS | TRAIT_WRITES)) == TRAIT_READS) {
        request_answer(newest, "");
        return true;
    }
    return may_send(throttle, newest) ? reread_submit(&throttle->rereads, newest)
                                      : hold_back(newest);
}

bool throttle_submit(struct throttle *throttle)
{
    struct request *newest = throttle->sequence.tail;
    if (reread_may_pin(&newest->command) || throttle->rereads.owed > 0 || throttle->given_up ||
        throttle->last_reply > PRESSURE_FLOOR)
        return submit_with_care(throttle);
    return reread_submit(&throttle->rereads, newest);
}

static void learn_from(struct throttle *throttle, const struct request *request, size_t size)
{
    throttle->last_reply = size;
    throttle->large_reply = MAX(size, throttle->large_reply - throttle->large_reply / 16);
    throttle->usual_reply += size / 8 - throttle->usual_reply / 8;
    if (size > SMALL_REPLY)
        throttle->small_hits = 0;
    else if (request->command.traits & TRAIT_READS && !reply_is_miss(request->call.kind))
        throttle->small_hits++;
    throttle->answered |= request->stage != STAGE_UNSENT;
}

static bool may_keep(const struct throttle *throttle, const struct request *request, size_t size)
{
    if (size <= TRIVIAL_REPLY || !(request->command.traits & TRAIT_READS) ||
        (request->call.kind != REPLY_VALUE && request->call.kind != REPLY_VA))
        return true;
    if (throttle->given_up)
        return false;
    bool needed = is_needed(throttle, request);
    size_t held = throttle_held(throttle);
    if (needed)
        return throttle->account.turn == TURN_GRANTED || pressure_may_keep(size, held, true);
    /* The reply that the client waits for may be as large, and will be kept too. */
    size_t for_head = throttle->sequence.head->finished ? 0 : size;
    return held + for_head <= CLIENT_PAUSE_BYTES && pressure_may_keep(size, held, false);
}

__attribute__((noinline)) static void settle(struct throttle *throttle, struct request *request,
                                             size_t size)
{
    if (size > LARGE_VALUE_SIZE)
        throttle->large_within = MAX(throttle->large_within, throttle->sequence.length);
    if (reread_note_finished(&throttle->rereads, request) || !may_keep(throttle, request, size))
        reread_set_aside(&throttle->rereads, request);
    if (request == throttle->sequence.head)
        pressure_end_turn(&throttle->account);
}

void throttle_note_finished(struct throttle *throttle, struct request *request)
{
    size_t size = block_footprint(request->call.reply);
    learn_from(throttle, request, size);
    if (size > TRIVIAL_REPLY || request->pinned || request->stage > STAGE_SENT ||
        throttle->account.turn)
        settle(throttle, request, size);
}

static bool ask_again(struct throttle *throttle, struct request *read)
{
    size_t size = read->reply_size;
    if (!(is_needed(throttle, read) ? take_turn(throttle, size) : is_within(throttle, size)))
        return hold_back(read);
    if (!reread_ask_again(&throttle->rereads, read))
        return false;
    throttle->large_reply = MAX(throttle->large_reply, size);
    return true;
}

void throttle_resume(struct throttle *throttle)
{
    for (struct request *read = throttle->sequence.head; read && throttle->rereads.owed > 0;
         read = read->next) {
        if (read->stage == STAGE_SET_ASIDE && !ask_again(throttle, read))
            return;
        if (read->stage > STAGE_SENT)
            return; /* later reads of its key must not run before it */
    }
}

void throttle_give_up(struct throttle *throttle)
{
    throttle->given_up = true;
    for (struct request *read = throttle->sequence.head; read && throttle->rereads.owed > 0;
         read = read->next)
        if (read->stage == STAGE_SET_ASIDE)
            request_answer(read, "");
}

void throttle_report(struct throttle *throttle, size_t input, bool awaited)
{
    unsigned unproven = throttle->answered ? 0 : throttle->sequence.unfinished;
    unproven_of_worker += unproven - throttle->unproven;
    throttle->unproven = unproven;
    if (throttle->rereads.keys && throttle->sequence.unfinished_reads == 0) {
        freelist_give(throttle->rereads.keys, sizeof(struct bloom));
        throttle->rereads.keys = NULL;
    }
    pressure_note(&throttle->account, throttle_held(throttle) + input, expected(throttle), awaited);
}
