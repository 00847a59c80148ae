#include "backend/duplicates.h"

enum { SLOTS = 1024, POSITION_BITS = 16 };

/* The last call for each position. Keys that share a slot only lose a chance to share a reply. */
static _Thread_local struct slot {
    uint64_t
        tag; /* the scope and part of the position; `call` may be gone if the scope has ended */
    struct call *call;
} slots[SLOTS];

static _Thread_local uint64_t scopes;

uint64_t duplicates_new_scope(void)
{
    return ++scopes << POSITION_BITS;
}

static bool is_plain_read(const struct call *call)
{
    return (call->command->verb <= VERB_GETS || call->command->traits & TRAIT_CACHEABLE) &&
           !call->fields;
}

static bool is_same_command(const struct command *a, const struct command *b)
{
    return a->verb == b->verb && a->traits == b->traits && a->base64 == b->base64 &&
           a->key_length == b->key_length && memcmp(a->key, b->key, a->key_length) == 0 &&
           a->flags_length == b->flags_length &&
           (a->flags_length == 0 || memcmp(a->flags, b->flags, a->flags_length) == 0);
}

struct call *duplicates_note(uint64_t scope, struct call *call)
{
    struct slot *slot = &slots[call->position % SLOTS];
    uint64_t tag = scope | call->position >> (32 - POSITION_BITS);
    struct call *last = slot->tag == tag ? slot->call : NULL;
    *slot = (struct slot){tag, call};
    call->is_duplicate = last && is_plain_read(call) && is_plain_read(last) &&
                         last->cas_offset == call->cas_offset && last->timeout == call->timeout &&
                         is_same_command(last->command, call->command);
    return call->is_duplicate ? last : NULL;
}

/* Only the first reader of a stale item wins the right to refill it. The rest are told so. */
static struct block *reply_without_win(struct block *reply)
{
    static const char won[] = " X W\r", lost[] = " Z X\r";
    const char *line_end = memchr(reply->start, '\n', block_length(reply));
    const char *flags = memmem(reply->start, (size_t)(line_end - reply->start), won, strlen(won));
    if (!flags)
        return block_retain(reply);
    struct block *copy = block_copy(reply->start, block_length(reply));
    memcpy(copy->start + (flags - reply->start), lost, sizeof lost - 1);
    return copy;
}

void duplicates_share_reply(struct call *duplicate, const struct call *original)
{
    struct block *reply = original->reply;
    duplicate->kind = original->kind;
    duplicate->marked = original->marked;
    /* A packed reply has no line of flags, so what looks like one there is the value. */
    bool shows_marks = original->marked && !(original->command->traits & TRAIT_BINARY);
    if (reply)
        duplicate->reply = shows_marks ? reply_without_win(reply) : block_retain(reply);
}
