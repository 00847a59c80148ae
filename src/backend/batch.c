#include "backend/batch.h"

#include "backend/duplicates.h"

/* Longer lines save few system calls, and make memcached slower to begin its reply. */
enum { MERGED_LINE_MAX = 2000 };

/* A call that has left the cache takes as long to load as this many take to handle. */
enum { PREFETCH_DISTANCE = 4 };

static bool is_mergeable(const struct call *call)
{
    return call->command->verb <= VERB_GETS;
}

static void add_get(struct batch *batch, struct call *call)
{
    enum verb verb = call->command->verb;
    if (!batch->gets[verb].head) {
        batch->trailers[verb] = call;
        batch->lengths[verb] = 0;
    }
    call_queue_push(&batch->gets[verb], call);
    if (++batch->lengths[verb] > PREFETCH_DISTANCE) {
        batch->trailers[verb]->ahead = call;
        batch->trailers[verb] = batch->trailers[verb]->next;
    }
}

static bool has_lifetime_adjusted(const struct call *call)
{
    return call->max_ttl || call->command->traits & TRAIT_OWN;
}

static void note_needs(struct batch *batch, const struct call *call)
{
    batch->has_meta |= (call->command->traits & TRAIT_META) != 0;
    batch->needs_clock |= has_lifetime_adjusted(call) && command_has_date(call->command);
}

static void put_gets_in_order(struct batch *batch)
{
    if (!batch->gets[VERB_GET].head && !batch->gets[VERB_GETS].head)
        return;
    call_queue_join(&batch->ordered, &batch->gets[VERB_GET]);
    call_queue_join(&batch->ordered, &batch->gets[VERB_GETS]);
    memset(batch->positions_in_gets, 0, sizeof batch->positions_in_gets);
}

static bool add_if_duplicate(struct batch *batch, struct call *call)
{
    if (!batch->scope)
        batch->scope = duplicates_new_scope();
    struct call *original = duplicates_note(batch->scope, call);
    if (!original)
        return false;
    /* The queue matters only if the original ends it. */
    bool is_ordered =
        !is_mergeable(call) || (batch->ordered.head && batch->ordered.tail == original);
    call_queue_insert(is_ordered ? &batch->ordered : &batch->gets[call->command->verb], original,
                      call);
    return true;
}

void batch_add(struct batch *batch, struct call *call)
{
    if (add_if_duplicate(batch, call))
        return;
    uint64_t *word = &batch->positions_in_gets[call->position % BATCH_FILTER_BITS / 64];
    uint64_t bit = UINT64_C(1) << call->position % 64;
    if (is_mergeable(call)) {
        *word |= bit;
        add_get(batch, call);
        return;
    }
    if (*word & bit)
        put_gets_in_order(batch);
    note_needs(batch, call);
    call_queue_push(&batch->ordered, call);
}

void batch_seal(struct batch *batch)
{
    put_gets_in_order(batch);
    batch->scope = 0;
}

void batch_take(struct batch *batch, struct call_queue *calls)
{
    batch_seal(batch);
    call_queue_join(calls, &batch->ordered);
    batch->has_meta = batch->needs_clock = false;
}

void batch_put_back(struct batch *batch, struct call_queue calls)
{
    batch->ordered = calls;
    for (const struct call *call = calls.head; call; call = call->next)
        note_needs(batch, call);
}

static struct call *next_to_write(const struct call *call)
{
    struct call *next = call->next;
    while (next && next->is_duplicate)
        next = next->next;
    return next;
}

/* Returns the first call that is not on the line. */
static struct call *write_merged(struct call *call, struct outbuf *out)
{
    enum verb verb = call->command->verb;
    char *start = outbuf_reserve(out, MERGED_LINE_MAX + COMMAND_LINE_MAX);
    char *end = mempcpy(start, verbs[verb].name, verbs[verb].name_length);
    for (bool last = false; !last;) {
        call_prefetch_later(call);
        *end++ = ' ';
        end = mempcpy(end, call->command->key, call->command->key_length);
        struct call *next = next_to_write(call);
        last = !next || next->command->verb != verb || end - start >= MERGED_LINE_MAX;
        call->ends_line = last;
        call = next;
    }
    outbuf_commit(out, text_put(end, "\r\n"));
    return call;
}

/* The command as the server is to get it: capped, or in classic form. */
static char *write_adjusted(char *line, const struct call *call, struct server_time time)
{
    struct command command = *call->command;
    char flags[META_FLAGS_MAX];
    if (has_lifetime_adjusted(call) && command.traits & TRAIT_WRITES)
        command_cap_lifetime(&command, (int32_t)call->max_ttl, time, flags);
    return call->classic ? classic_write(line, &command, call->cas_offset)
                         : command_write(line, &command, call->cas_offset);
}

static void write_alone(struct call *call, struct server_time time, struct outbuf *out)
{
    if (call->is_script)
        outbuf_append_block(out, call->value);
    char *line = outbuf_reserve(out, COMMAND_LINE_MAX);
    outbuf_commit(out, has_lifetime_adjusted(call) || call->classic
                           ? write_adjusted(line, call, time)
                           : command_write(line, call->command, call->cas_offset));
    if (call->value && !call->is_script)
        outbuf_append_block(out, call->value);
    call->ends_line = true;
}

void batch_write(struct call *first, struct server_time time, struct outbuf *out)
{
    for (struct call *call = first; call;) {
        if (is_mergeable(call) && call->next && call->next->command->verb == call->command->verb) {
            call = write_merged(call, out);
        } else {
            write_alone(call, time, out);
            call = next_to_write(call);
        }
    }
}
