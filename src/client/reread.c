#include "client/reread.h"
#include "base/freelist.h"

enum {
    /* A read that leaves its item fewer seconds to live might not find it a second time. */
    LASTING = 60,
    /* Up to this many requests, searching them all costs less than a filter. */
    SHORT_SEQUENCE = 32,
};

/* Only the server's clock can tell how far off a date is. */
static bool is_lasting(int64_t exptime)
{
    return exptime == 0 || (exptime >= LASTING && exptime <= RELATIVE_EXPTIME_MAX);
}

/* Whether a read's first run would change the answer to its second. */
static bool leaves_traces(const struct command *read)
{
    if (read->traits & TRAIT_RETRIEVAL)
        return read->traits & TRAIT_WRITES && !is_lasting(read->exptime);
    bool shows_lifetime = false;
    struct span flags = {read->flags, read->flags_length};
    for (struct span flag; (flag = span_next_word(&flags)).length > 0;) {
        int32_t exptime;
        switch (*flag.start) {
        case 'h': /* whether and when it was read before */
        case 'l':
        case 'R': /* any number of these may win a refill, and then have to be kept */
            return true;
        case 't':
            shows_lifetime = true;
            break;
        case 'T':
            if (shows_lifetime || !text_to_i32(span_after(flag, 1), &exptime) ||
                !is_lasting(exptime))
                return true;
            break;
        default:
            break;
        }
    }
    return false;
}

static bool is_read(const struct request *request)
{
    return request->command.traits & TRAIT_READS;
}

static bool can_be_pinned(const struct request *request)
{
    return is_read(request) && !request->finished && !request->pinned;
}

static void list_keys(struct rereads *rereads, const struct request *newest)
{
    if (!rereads->keys)
        rereads->keys = freelist_take(sizeof *rereads->keys);
    memset(rereads->keys, 0, sizeof *rereads->keys);
    for (const struct request *read = newest->sequence->head; read != newest; read = read->next)
        if (can_be_pinned(read))
            bloom_add(rereads->keys, read->command.key, read->command.key_length);
}

static unsigned count_followed(struct rereads *rereads, const struct request *newest)
{
    const struct sequence *sequence = newest->sequence;
    const struct command *command = &newest->command;
    if (sequence->unfinished_reads == rereads->pinned + can_be_pinned(newest) ||
        (rereads->keys && command->key_length > 0 &&
         !bloom_may_have(rereads->keys, command->key, command->key_length)))
        return 0;
    unsigned count = 0;
    for (const struct request *read = sequence->head; read != newest; read = read->next)
        count += can_be_pinned(read) && request_shares_key(read, newest);
    if (count == 0 && (rereads->keys || sequence->length > SHORT_SEQUENCE))
        list_keys(rereads, newest);
    return count;
}

/* A reply without a value is small, and never dropped. */
static bool pins_itself(const struct request *request)
{
    const struct command *command = &request->command;
    return can_be_pinned(request) && leaves_traces(command) &&
           (command->traits & TRAIT_RETRIEVAL || command_find_flag(command, 'v', NULL));
}

unsigned reread_count_pins(struct rereads *rereads, struct request *newest)
{
    if (!(newest->command.traits & TRAIT_WRITES) && !leaves_traces(&newest->command))
        return 0;
    return count_followed(rereads, newest) + pins_itself(newest);
}

void reread_pin(struct rereads *rereads, struct request *newest)
{
    for (struct request *read = newest->sequence->head; read; read = read->next) {
        if (read == newest ? pins_itself(read)
                           : can_be_pinned(read) && request_shares_key(read, newest)) {
            read->pinned = true;
            rereads->pinned++;
        }
    }
}

bool reread_ask_again(struct rereads *rereads, struct request *read)
{
    size_t reply_size = read->reply_size;
    if (!reread_submit(rereads, read)) {
        read->stage = STAGE_SET_ASIDE;
        read->reply_size = reply_size;
        return false;
    }
    rereads->owed--;
    return true;
}

/* The server gives the right to refill an item only once. */
static bool has_won(const struct request *read)
{
    const struct block *text = read->call.reply;
    struct reply reply;
    return read->finished && text &&
           (read->command.traits & (TRAIT_META | TRAIT_BINARY)) == TRAIT_META &&
           reply_parse(&reply, block_span(text)) == REPLY_COMPLETE &&
           reply_find_flag(reply.arguments, 'W', NULL);
}

static bool is_sent_for_same_key(const struct request *request, const struct request *read)
{
    return request->stage == STAGE_SENT && is_read(request) && request_shares_key(request, read);
}

void reread_set_aside(struct rereads *rereads, struct request *read)
{
    if (read->pinned)
        return;
    for (const struct request *request = read; request; request = request->next)
        if (is_sent_for_same_key(request, read) && has_won(request))
            return;
    for (struct request *request = read; request; request = request->next) {
        if (!is_sent_for_same_key(request, read))
            continue;
        rereads->owed++;
        request->stage = request->finished ? STAGE_SET_ASIDE : STAGE_OUTDATED;
        if (request->finished)
            request_reopen(request);
    }
}

bool reread_set_miss_aside(struct rereads *rereads, struct request *read)
{
    /* Only unfinished reads get pinned, so this one may have been passed over. */
    for (const struct request *later = read->next; later; later = later->next)
        if ((later->command.traits & TRAIT_WRITES || later->pinned) &&
            request_shares_key(later, read))
            return false;
    bool pinned = read->pinned;
    read->pinned = false;
    reread_set_aside(rereads, read);
    read->pinned = pinned;
    rereads->pinned += pinned && !read->finished;
    return !read->finished;
}

bool reread_note_finished(struct rereads *rereads, struct request *request)
{
    rereads->pinned -= request->pinned;
    if (request->stage <= STAGE_SENT)
        return false;
    bool outdated = request->stage == STAGE_OUTDATED;
    request->stage = STAGE_SENT;
    rereads->owed--;
    return outdated;
}
