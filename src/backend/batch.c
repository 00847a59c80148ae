#include "backend/batch.h"

#include "base/freelist.h"

/* Longer lines save few system calls, and make memcached slower to begin its reply. */
enum { MERGED_LINE_MAX = 2000 };

static bool is_mergeable(const struct call *call)
{
    return call->command->verb <= VERB_GETS;
}

void batch_add(struct batch *batch, struct call *call)
{
    uint64_t *word = &batch->positions_in_gets[call->position % BATCH_FILTER_BITS / 64];
    uint64_t bit = UINT64_C(1) << call->position % 64;
    if (is_mergeable(call)) {
        *word |= bit;
        call_queue_push(&batch->gets[call->command->verb], call);
        return;
    }
    if (*word & bit)
        batch_seal(batch);
    call_queue_push(&batch->ordered, call);
}

void batch_seal(struct batch *batch)
{
    if (!batch->gets[VERB_GET].head && !batch->gets[VERB_GETS].head)
        return;
    call_queue_join(&batch->ordered, &batch->gets[VERB_GET]);
    call_queue_join(&batch->ordered, &batch->gets[VERB_GETS]);
    memset(batch->positions_in_gets, 0, sizeof batch->positions_in_gets);
}

void batch_take(struct batch *batch, struct call_queue *calls)
{
    batch_seal(batch);
    call_queue_join(calls, &batch->ordered);
}

/* Returns the first call that is not on the line. */
static struct call *write_merged(struct call *call, struct outbuf *out)
{
    enum verb verb = call->command->verb;
    char *start = outbuf_reserve(out, MERGED_LINE_MAX + COMMAND_LINE_MAX);
    char *end = mempcpy(start, verbs[verb].name, verbs[verb].name_length);
    for (bool last = false; !last; call = call->next) {
        freelist_prefetch(call->next);
        *end++ = ' ';
        end = mempcpy(end, call->command->key, call->command->key_length);
        last = !call->next || call->next->command->verb != verb || end - start >= MERGED_LINE_MAX;
        call->ends_line = last;
    }
    outbuf_commit(out, text_put(end, "\r\n"));
    return call;
}

void batch_write(struct call *first, struct outbuf *out)
{
    for (struct call *call = first; call;) {
        if (is_mergeable(call) && call->next && call->next->command->verb == call->command->verb) {
            call = write_merged(call, out);
            continue;
        }
        char *line = outbuf_reserve(out, COMMAND_LINE_MAX);
        outbuf_commit(out, command_write(line, call->command, call->cas_offset));
        if (call->value)
            outbuf_append_block(out, call->value);
        call->ends_line = true;
        call = call->next;
    }
}
